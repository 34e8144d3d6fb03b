// A tensor's bytes as numbers, and those numbers as text.

const ARRAYS = { FP32: Float32Array, FP64: Float64Array, INT32: Int32Array, INT64: BigInt64Array, INT8: Int8Array, UINT8: Uint8Array, BOOL: Uint8Array };
// The bits of the exponent and of the fraction.
const NARROW = { BF16: [8, 7], FP16: [5, 10], FP8_E5M2: [5, 2], FP8_E4M3: [4, 3] };

function everyValue(datatype) {
  const [e, f] = NARROW[datatype];
  const [top, full, bias] = [2 ** e - 1, 2 ** f - 1, 2 ** (e - 1) - 1];
  return Float32Array.from({ length: 2 ** (1 + e + f) }, (_, code) => {
    const [sign, exponent, fraction] = [code >> (e + f) ? -1 : 1, (code >> f) & top, code & full];
    // E4M3 has no infinity, and one NaN.
    if (exponent === top && datatype !== "FP8_E4M3") return fraction ? NaN : sign * Infinity;
    if (exponent === top && fraction === full) return NaN;
    return sign * (fraction / 2 ** f + (exponent ? 1 : 0)) * 2 ** (Math.max(exponent, 1) - bias);
  });
}

/** A function from an element's index to its value, which is a BigInt for INT64. */
export function reader(datatype, buffer) {
  if (datatype === "BYTES") {
    const strings = [];
    for (let at = 0, view = new DataView(buffer); at < buffer.byteLength; at += 4 + view.getUint32(at, true)) {
      strings.push(new TextDecoder().decode(new Uint8Array(buffer, at + 4, view.getUint32(at, true))));
    }
    return (i) => strings[i];
  }
  if (datatype in ARRAYS) {
    const values = new ARRAYS[datatype](buffer);
    return (i) => values[i];
  }
  const values = everyValue(datatype);
  const codes = values.length > 256 ? new Uint16Array(buffer) : new Uint8Array(buffer);
  return (i) => values[codes[i]];
}

/** The shortest text that reads back as the same value. */
export function spell(datatype, value) {
  if (datatype === "BOOL") return String(Boolean(value));
  if (Object.is(value, -0)) return "-0";
  if (datatype !== "FP32" && !(datatype in NARROW)) return String(value);
  for (let digits = 1; digits <= 9; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}
