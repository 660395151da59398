"""What the hosted agent shares with the adapters. It needs pydantic-ai."""

from farcall.adapters._bridge import CUT_SHORT, fitted, images_over_limit, malformed, parse, quoted
from farcall.adapters._endings import Ending, Written
from farcall.adapters._portable import Definition
from farcall.adapters._pydantic_models import clients_of, how_it_ended, tool_definition
from farcall.adapters._refusals import log_refusal, refusal_note, refused_tool, too_many_tools
from farcall.adapters._tap import listening, tap
