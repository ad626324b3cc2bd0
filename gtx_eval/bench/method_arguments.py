"""The syntax `name(key=value, ...)` of a method with arguments. Values are literals, so parsing runs no code."""

import ast
from collections.abc import Mapping

from hub_datasets.errors import InvalidInputError


def parse_method_call(text: str) -> tuple[str, dict[str, object]]:
    """Split a method's text into its name, which may be `package.module:name`, and its keyword arguments.

    Raises:
        InvalidInputError: The text after the name is not a list of distinct keywords with literal values.

    Example:
        >>> parse_method_call("intg(steps=50, baseline='zero')")
        ('intg', {'steps': 50, 'baseline': 'zero'})
    """
    name, parenthesis, remainder = text.partition("(")
    if not parenthesis:
        return text, {}
    syntax_message = f"method {text!r}: expected NAME(key=value, ...)"
    try:
        call = ast.parse(f"method({remainder}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidInputError(syntax_message) from error
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise InvalidInputError(syntax_message)
    arguments: dict[str, object] = {}
    for keyword in call.keywords:
        if keyword.arg is None or keyword.arg in arguments:
            raise InvalidInputError(f"{syntax_message}, with each key once")
        try:
            arguments[keyword.arg] = ast.literal_eval(keyword.value)
        except (ValueError, TypeError) as error:
            raise InvalidInputError(
                f"method {text!r}: {keyword.arg} must be a literal such as 5, True or 'text' with its quotes, "
                f"got {ast.unparse(keyword.value)}"
            ) from error
    return name.strip(), arguments


def format_method_call(name: str, arguments: Mapping[str, object]) -> str:
    """Return the name in the tables, which depends neither on spacing nor on the order of `arguments`."""
    if not arguments:
        return name
    return f"{name}({', '.join(f'{key}={arguments[key]!r}' for key in sorted(arguments))})"
