"""The Open Inference Protocol over gRPC. It needs the extra `primd[grpc]`."""
