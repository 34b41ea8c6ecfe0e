"""Chat templates, rendered in Jinja's sandbox with the helpers that published templates expect."""

import datetime
import functools
import json
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from jaxrl.errors import JaxrlError
from jaxrl.problem import Messages

# Some templates print today's date. A fixed one keeps prompts the same when a run is resumed.
_DATE = datetime.date(2024, 7, 26)


class _GenerationTag(jinja2.ext.Extension):
    """Accepts `{% generation %}` blocks, which only mark the assistant's text."""

    tags = {"generation"}

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.cache
def _compile(template: str) -> jinja2.Template:
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    # Jinja's own filter escapes for HTML and sorts keys.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals.update(raise_exception=_refuse, strftime_now=_DATE.strftime)
    return environment.from_string(template)


def render_chat(template: str, messages: Messages, whole: bool = False, **variables: Any) -> str:
    """Returns the text up to where the assistant writes, or else the `whole` conversation.

    In the first case, a last assistant message is continued.
    """
    started = messages[-1]["role"] == "assistant" and not whole
    try:
        text = _compile(template).render(
            messages=messages[:-1] if started else messages,
            add_generation_prompt=not whole,
            **{"tools": None, "documents": None, **variables},
        )
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise JaxrlError(f"The model's chat template refused the messages: {error}") from error
    return text + messages[-1]["content"] if started else text
