"""Hands values to a PostgreSQL statement without binding them to it.

With bound parameters the driver gives up COPY, and holds the whole result in memory. So the values
are bound to set_config, and the statement reads them back with current_setting.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import pyarrow as pa

from tfshard.sources.queries.sql.connection import Connection
from tfshard.sources.queries.sql.filters import Parameters, SqlColumn

_PREFIX = "tfshard.value_"


class SettingParameters(Parameters):
    def takes(self, value: pa.Scalar) -> bool:
        with suppress(OverflowError, ValueError):  # a year that Python cannot hold
            return "\0" not in _as_text(value)
        return False

    def one(self, column: SqlColumn, value: pa.Scalar) -> str:
        # As a subquery it is computed once, and not for each row.
        return f"(SELECT {self._setting(_as_text(value))}::{column.server_type})"

    def among(self, column: SqlColumn, values: Sequence[pa.Scalar]) -> str:
        setting = self._setting(json.dumps([_as_text(value) for value in values]))
        # IN (SELECT ...) could become a join, which does not keep the rows' order.
        items = f"SELECT json_array_elements_text({setting}::json)::{column.server_type}"
        return f"= ANY (ARRAY({items}))"

    def _setting(self, text: str) -> str:
        self.values.append(text)
        return f"current_setting('{_PREFIX}{len(self.values)}')"


def set_parameters(connection: Connection, values: Sequence[str]) -> None:
    """Sets the values that a statement of SettingParameters reads, until the transaction ends."""
    if values:
        calls = (f"set_config('{_PREFIX}{n}', ${n}, true)" for n in range(1, len(values) + 1))
        connection.table(f"SELECT {', '.join(calls)}", values)


def _as_text(value: pa.Scalar) -> str:
    """Returns text that the server reads as this value, whatever its DateStyle and its zone."""
    plain = value.as_py()
    return str(UUID(bytes=plain) if isinstance(plain, bytes) else plain)
