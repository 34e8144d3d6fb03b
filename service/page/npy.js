// NumPy's .npy files, to and from a message's tensors: {datatype, shape, bytes}.

import { yieldToBrowser } from "./dom.js";
import { product } from "./format.js";

const DESCRS = { FP32: "f4", FP64: "f8", FP16: "f2", BF16: "V2", INT32: "i4", INT64: "i8", INT8: "i1", UINT8: "u1", BOOL: "b1" };
const MAGIC = [0x93, ...new TextEncoder().encode("NUMPY")];

export async function readNpy(file, signal) {
  const fail = (why) => {
    throw new Error(`${file.name} ${why}`);
  };
  const start = new Uint8Array(await file.slice(0, 1 << 14).arrayBuffer().catch(() => fail("has changed or moved; pick it again")));
  if (start.length < 12 || MAGIC.some((byte, i) => start[i] !== byte)) fail("is not a .npy file; write it with numpy.save");
  const view = new DataView(start.buffer);
  const offset = start[6] === 1 ? 10 + view.getUint16(8, true) : 12 + view.getUint32(8, true);
  const header = new TextDecoder().decode(start.subarray(10, offset));
  const [, order, descr] = /'descr': *'([<>|=])(\w+)'/.exec(header) ?? [];
  const dims = /'shape': *\(([\d, ]*)\)/.exec(header)?.[1] ?? fail("has a damaged header; write it again with numpy.save");
  const datatype = Object.keys(DESCRS).find((name) => DESCRS[name] === descr)
    ?? fail(`has dtype ${descr ?? "record"}; save it as float16, 32 or 64, bfloat16, int8, 32 or 64, uint8 or bool`);
  const [shape, width] = [(dims.match(/\d+/g) ?? []).map(Number), Number(descr[1])];
  let bytes = file.slice(offset);
  if (bytes.size !== width * product(shape)) fail(`has ${bytes.size} bytes of data but its header promises ${width * product(shape)}`);
  const isFortran = /'fortran_order': *True/.test(header);
  if (isFortran || order === ">") bytes = await reordered(bytes, isFortran ? shape : [product(shape)], width, order === ">", signal);
  return { datatype, shape, bytes };
}

/** Column-major elements as row-major and little-endian ones. */
async function reordered(bytes, shape, width, swap, signal) {
  const source = new Uint8Array(await bytes.arrayBuffer());
  const target = new Uint8Array(source.length);
  const strides = shape.map((_, axis) => width * product(shape.slice(axis + 1)));
  const index = shape.map(() => 0);
  for (let from = 0, to = 0; from < source.length; from += width) {
    if (from % (1 << 20) === 0) await yieldToBrowser(signal);
    for (let i = 0; i < width; i++) target[to + i] = source[from + (swap ? width - 1 - i : i)];
    for (let axis = 0; axis < shape.length; index[axis++] = 0) {
      to += strides[axis];
      if (++index[axis] < shape[axis]) break;
      to -= strides[axis] * shape[axis];
    }
  }
  return new Blob([target]);
}

/** An 8-bit float has no dtype in NumPy, and is written as bytes, as the server writes it. */
export function writeNpy({ datatype, shape, bytes }) {
  const fields = `{'descr': '<${DESCRS[datatype] ?? "V1"}', 'fortran_order': False, 'shape': (${shape.map((n) => `${n},`).join("")})}`;
  const header = `${fields.padEnd(Math.ceil((fields.length + 11) / 64) * 64 - 11)}\n`;
  return new Blob([Uint8Array.of(...MAGIC, 1, 0, header.length & 255, header.length >> 8), header, bytes]);
}

/** The reply to a download of a stored tensor, whose header is of version 1. */
export async function dataOf(npy) {
  return npy.slice(10 + new DataView(await npy.slice(8, 10).arrayBuffer()).getUint16(0, true));
}
