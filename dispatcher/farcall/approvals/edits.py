"""Checking the arguments that an approver wants in place of a call's own, as a new call's would be."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple

import orjson

from farcall.approvals.absent import case_of
from farcall.approvals.lua import OpenApproval
from farcall.base.errors import ResourceMapperError
from farcall.calls.authorizers import authorize, map_resources
from farcall.calls.judge import Case, apply_rules
from farcall.calls.limits import hopeless
from farcall.model.authorization import Ask, Authorizer, ResourceMapper
from farcall.model.digest import call_digest
from farcall.model.editing import forbidden_change, in_common
from farcall.model.lifecycle import REASONS
from farcall.model.records import CallRecord, Judgement
from farcall.model.tenants import split
from farcall.model.values import BadValue, place
from farcall.schemas.compiling import SchemaText
from farcall.sessions.views import Views
from farcall.store.store import Store


class EditRefused(Exception):
    """The text is for the approver. `cause` is the reason with which a new call would have ended, if any."""

    def __init__(
        self, reason: Literal["not_editable", "edit_refused"], message: str, cause: str = ""
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.cause = cause


class Edit(NamedTuple):
    arguments: dict[str, Any]
    json: bytes


class Editor:
    def __init__(
        self,
        store: Store,
        views: Views,
        authorizers: Mapping[str, Authorizer],
        mappers: Mapping[str, ResourceMapper],
    ) -> None:
        self._store = store
        self._views = views
        self._authorizers = authorizers
        self._mappers = mappers

    async def check(self, found: OpenApproval, edit: Edit) -> CallRecord | None:
        """The call as it would be after the edit, or None if that changes nothing. Raises `EditRefused`."""
        record, session, aside = found.record, found.call["session"], self._store.allowances.aside
        if await aside(session, forbidden_change, found.arguments, edit.arguments, False) is None:
            return None
        if "editable" not in record:
            raise EditRefused("not_editable", "This call's arguments cannot be changed.")
        before = await case_of(self._store, self._views, found.call, found.arguments)
        _, asks = await self._apply_rules(before)  # Policy may have changed since the person was asked.
        editable = in_common([orjson.loads(record["editable"]), *(each.editable for each in asks)])
        if (
            at := await aside(session, forbidden_change, found.arguments, edit.arguments, editable)
        ) is not None:
            raise EditRefused("not_editable", f"{place('arguments', at)} cannot be changed.")
        if problem := await aside(session, _schema_problem, record["schema"], edit.arguments):
            raise EditRefused("edit_refused", problem, "arguments_off_schema")

        call = found.call.copy()
        after = replace(before, call=call, arguments=edit.arguments)
        resources = self._resources(after, edit)
        if resources is not None:
            call["resources"] = orjson.dumps(resources).decode()
        judgement, _ = await self._apply_rules(after)
        if asks := await self._authorize(after):
            call["asks"] = orjson.dumps([asdict(each) for each in asks]).decode()
            await self._apply_rules(after)
        if "debits" in judgement and (
            denial := await hopeless(self._store, call, judgement["debits"], amounts_may_change=False)
        ):
            raise _denied(denial)
        call["digest"] = await aside(session, _digest, call, edit.arguments, resources or ())
        return call

    async def _apply_rules(self, case: Case) -> tuple[Judgement, Sequence[Ask]]:
        judgement, asks = await apply_rules(case, self._store.allowances)
        if "reason" in judgement:
            raise _denied(judgement)
        return judgement, asks

    def _resources(self, case: Case, edit: Edit) -> tuple[str, ...] | None:
        name = case.call["tool"]
        entry = case.in_force.policy._catalogue.get(name)
        try:
            resources = entry.resources_of(edit.arguments) if entry else None
            if not case.call.get("mapped"):
                return resources
            if name not in self._mappers:
                raise _missing(f"the resource mapper of {name!r}")
            mapped = map_resources(self._mappers[name], name, edit.json)
        except BadValue as problem:
            raise EditRefused("edit_refused", str(problem), problem.reason) from None
        except ResourceMapperError as error:
            raise EditRefused("edit_refused", str(error), error.code) from None
        return tuple(dict.fromkeys((*(resources or ()), *mapped)))

    async def _authorize(self, case: Case) -> Sequence[Ask]:
        """Ask the authorizers that saw the call when it was made."""
        names = orjson.loads(case.call.get("authorizers", "[]"))
        for name in names:
            if name not in self._authorizers:
                raise _missing(f"the authorizer {name!r}")
        verdict = await authorize({name: self._authorizers[name] for name in names}, case.request())
        if isinstance(verdict, dict):
            raise _denied(verdict)
        return verdict


def _schema_problem(schema: str, arguments: dict[str, Any]) -> str | None:
    return SchemaText.of(orjson.loads(schema)).compile().problem(arguments)


def _digest(call: CallRecord, arguments: dict[str, Any], resources: Sequence[str]) -> str:
    return call_digest(
        session=split(call["session"])[1],
        call_id=call["id"],
        tool=call["tool"],
        effect=call.get("effect"),
        resources=resources,
        purpose=call.get("purpose"),
        client=call.get("target"),
        arguments=arguments,
        nonce=call["nonce"],
    )


def _denied(judgement: Judgement) -> EditRefused:
    reason = judgement["reason"]
    return EditRefused("edit_refused", judgement.get("message") or REASONS[reason][1], reason)


def _missing(what: str) -> EditRefused:
    message = f"An edit must be checked by {what}, which the process that took this answer does not have."
    return EditRefused("edit_refused", message, "authorizer_missing")
