"""BRIDGE: goes when its last users import `forms`."""

from featpipe.io.formats.forms import compressed as compressed
from featpipe.io.formats.forms import encode as encode
