// An error to show. `span` is a range of the editor's text; `input` names one of the user's own inputs.

export class Refusal extends Error {
  constructor(message, { code, field, span, input } = {}) {
    super(message);
    Object.assign(this, { code, field, span, input });
  }
}
