"""Checks, limits and small helpers, none of which does any I/O."""

from collections.abc import Collection, Mapping

from farcall.base.allowance import BURST, PAUSE_AT, Allowances
from farcall.base.cache import Cache
from farcall.base.extras import how_to_install, missing, require
from farcall.base.stopwatch import Stopwatch
from farcall.base.termination import is_terminating, watch_for_sigterm
from farcall.base.visible import visible
from farcall.budgets.charges import duration_in_words, limit_in_words
from farcall.calls.request import Arguments, CallOptions, check_text, milliseconds
from farcall.model.lifecycle import REASONS
from farcall.model.outcome import edit_for_model, problem_for_model
from farcall.model.settings import Seconds
from farcall.model.sizes import has_more_values, most_values
from farcall.model.tenants import check_tenant, scoped, split, whole
from farcall.model.tool_names import model_names
from farcall.model.tools import MAX_TIMEOUT, TOOL_NAME
from farcall.model.values import BadValue, clip, freeze, read_float, read_json, too_deep
from farcall.policy import NO_POLICY, Policy
from farcall.policy.catalogue import CatalogueEntry
from farcall.policy.tenants import read_tenant_policy, tightening
from farcall.schemas.graph import follow_pointer, subschemas
from farcall.store.keys import check_session
from farcall.store.redis.url import Location, locate


def catalogue_of(policy: Policy) -> Mapping[str, CatalogueEntry]:
    return policy._catalogue


def authorizers_of(policy: Policy) -> Collection[str]:
    """Those that the policy requires."""
    return policy._authorizers


def expanded(policy: Policy) -> Policy:
    """The same policy, with its presets written out as rules."""
    return Policy(policy._spec.expanded())
