/* A leaky ReLU over 3 rows of 37, with a planted bug in its tail. Build with -DFIXED to mend it.
 *
 * leaky_relu SRC.bin DST.bin
 */
#include <stdio.h>

enum { ROWS = 3, WIDTH = 37, LANES = 8 };

static float leaky(float x) { return x > 0 ? x : 0.25f * x; }

static void row(const float *src, float *dst) {
    int i = 0;
    for (; i + LANES <= WIDTH; i += LANES)
        for (int lane = 0; lane < LANES; lane++) dst[i + lane] = leaky(src[i + lane]);
#ifdef FIXED
    for (; i < WIDTH; i++) dst[i] = leaky(src[i]);
#else
    for (; i < WIDTH - 1; i++) dst[i] = leaky(src[i]);
#endif
}

int main(int argc, char **argv) {
    static float src[ROWS][WIDTH], dst[ROWS][WIDTH];
    FILE *in = argc == 3 ? fopen(argv[1], "rb") : NULL, *out = in ? fopen(argv[2], "wb") : NULL;
    if (!out || fread(src, sizeof src, 1, in) != 1) return 2;
    for (int r = 0; r < ROWS; r++) row(src[r], dst[r]);
    return fwrite(dst, sizeof dst, 1, out) != 1 || fclose(out);
}
