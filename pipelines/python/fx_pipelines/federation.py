"""Who needs which message in a federation, with no framework in it. libfx does the coding.

The server has a Hub and each site a Site. They pack parcels of named records into envelopes, and an
adapter only has to move those. fx_pipelines(3) shows their use.
"""

from ._channel import NO_VERSION, Download, Start
from ._envelope import Envelope, Kind, Parcel, Record, join, split
from ._hub import Hub, Resend
from ._masks import NoSum, Sum
from ._site import Site

__all__ = [
    "NO_VERSION",
    "Download",
    "Envelope",
    "Hub",
    "Kind",
    "NoSum",
    "Parcel",
    "Record",
    "Resend",
    "Site",
    "Start",
    "Sum",
    "join",
    "split",
]
