/** The value of an arithmetic expression. It is parsed, since a model's text must never reach `eval`. */
export function calculate(expression) {
  const tokens = expression.match(/(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|\S/gi) ?? [];
  const take = (...options) => options.includes(tokens[0]) && tokens.shift();
  const unexpected = () => new Error(tokens.length ? `Unexpected "${tokens[0]}".` : "The expression ends early.");

  function sum() {
    let value = product();
    for (let sign = take("+", "-"); sign; sign = take("+", "-")) value += sign === "+" ? product() : -product();
    return value;
  }

  function product() {
    let value = power();
    for (let sign = take("*", "/"); sign; sign = take("*", "/")) {
      value = sign === "*" ? value * power() : value / power();
    }
    return value;
  }

  function power() {
    const sign = take("+", "-");
    if (sign) return sign === "-" ? -power() : power();
    const base = operand();
    return take("^") ? base ** power() : base;
  }

  function operand() {
    if (!Number.isNaN(Number(tokens[0]))) return Number(tokens.shift());
    if (!take("(")) throw unexpected();
    const value = sum();
    if (!take(")")) throw unexpected();
    return value;
  }

  const value = sum();
  if (tokens.length) throw unexpected();
  if (!Number.isFinite(value)) throw new Error("The result is not a finite number.");
  return value;
}
