// Finds an error's field, such as "post_ops.1.src1", in the text of a spec.

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s,:{}[\]"]+/g;

/** Every member's [start, end] in valid JSON, by dotted path. */
function spans(text) {
  const tokens = [...text.matchAll(TOKEN)];
  const found = new Map();
  let next = 0;
  function value(path, start) {
    const opener = tokens[next++][0];
    if (opener === "{" || opener === "[") {
      for (let i = 0; !["}", "]"].includes(tokens[next][0]); i++) {
        const from = tokens[next].index;
        value([...path, opener === "{" ? JSON.parse(tokens[next++][0]) : i], from);
      }
      next++;
    }
    const last = tokens[next - 1];
    found.set(path.join("."), [start, last.index + last[0].length]);
  }
  value([], 0);
  return found;
}

/** The field's span or, if it was left out, that of its nearest parent. */
export function locate(text, field) {
  const found = spans(text);
  for (const path = field.split("."); path.length; path.pop()) {
    if (found.has(path.join("."))) return found.get(path.join("."));
  }
  return null;
}
