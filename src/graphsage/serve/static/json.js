// JSON handling that keeps integers beyond Number.MAX_SAFE_INTEGER, such as 19-digit ids, exact.
const TOKEN_PATTERN = /"(?:[^"\\]|\\.)*"|\[\]|\{\}|[{}[\],:]|[^\s"{}[\],:]+/g;
const INDENT = "  ";

const isUnsafeInteger = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));

/** Parse `text`. An integer that a Number cannot hold becomes a string, which the server reads as the same id. */
export function parseJson(text) {
  return JSON.parse(text.replace(TOKEN_PATTERN, (token) => (isUnsafeInteger(token) ? `"${token}"` : token)));
}

/** Indent the JSON in `text` without parsing its values. */
export function indentJson(text) {
  let depth = 0;
  const startLine = () => `\n${INDENT.repeat(depth)}`;
  return text.replace(TOKEN_PATTERN, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + startLine();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return startLine() + token;
    }
    if (token === ",") return token + startLine();
    return token === ":" ? ": " : token;
  });
}
