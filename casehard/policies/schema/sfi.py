"""The tables under `[sfi]`."""

from __future__ import annotations

from pydantic import Field

from casehard.model import interface
from casehard.policies.schema.values import Action, Size, Span, Table, Text, optional


class FieldTable(Table):
    """A pointer in an object."""

    offset: Size
    type: Text = optional("The type that it points to.")
    size: Size = optional("The bytes that it points to; with size-at, those of one element.")
    size_at: Size = optional("The offset of the number of bytes or elements.")
    width: int = optional("The bytes in that number. Default: 8.")


class TypeTable(Table):
    """An object that holds pointers."""

    size: Size
    pointers: list[FieldTable] = optional("Those that a depth follows.")


class ResultTable(Table):
    """A pointer that crosses. Its size is the product of size and of the arguments that are named."""

    action: Action = optional("Default: grant on the way into the extension, and check on the way out.")
    size: Size = optional("Bytes.")
    size_from: int = optional("An argument that holds a size.")
    count_from: int = optional("An argument that holds a count.")
    width: int = optional("The bytes in those arguments. Default: 8.")
    string: bool = optional("Whether it is text that ends in a zero.")
    type: Text = optional("One of sfi.types.")
    depth: int = optional("How many levels of that type's pointers are followed. Default: 0.")


class PointerTable(ResultTable):
    """An argument that is a pointer."""

    index: int = Field(ge=0, le=interface.INDIRECT_RESULT, description="Its register, from x0 to x8.")


class CrossingTable(Table):
    """A function that crosses between the extension and its host."""

    arguments: list[PointerTable] = optional("Those that are pointers. An import needs it, even if it is empty.")
    result: ResultTable = optional("The result, if it is a pointer.")
    stack_arguments: Size = optional("The bytes of arguments that lie on the stack.")


class SfiTable(Table):
    """An AArch64 extension, for the pass sfi."""

    name: Text = optional("It ends the name of the table's symbol. Default: the file's name.")
    tag: int = optional("Its memory tag, from 1 to 14. Default: 1.")
    stack: Size = optional("Its stack, for each thread. Default: 64K.")
    devices: list[Span] = optional("The device memory that accessors may reach for it.")
    types: dict[str, TypeTable] = optional("By name.")
    entries: dict[str, CrossingTable] = optional("What the host may call, by name with * and ?. Default: all globals.")
    imports: dict[str, CrossingTable] = optional("What the extension may call, by name with * and ?.")
