"""A site's end of a federation."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from ._channel import NO_VERSION, Download, Pretrained, SiteChannel, Start, upload_subject
from ._envelope import (
    ANY_CHANNEL,
    HELLO,
    Entry,
    Envelope,
    Kind,
    Note,
    Parcel,
    Record,
    Seal,
    order_of,
    own_seal,
    refusing_damage,
    split,
    subject_down,
    subject_up,
)
from ._library import InputError
from ._masks import MaskedSiteChannel, masks_a_record, would_leak
from ._messages import Pipeline, Snapshot
from ._records import assemble, can_follow, fitting, part_of
from ._store import Store

# Release 2 joined a site's version, of one of these lengths, to its state.
_OLD_STATE_STARTS = (struct.pack("<Q", 0), struct.pack("<Q", 16))
_NO_BASE = "no model with such arrays came down"


class Site:
    """One thread at a time may use it. fx_pipelines(3) describes the arguments."""

    def __init__(
        self,
        pipeline: str | Pipeline,
        name: str,
        channel: str = "model",
        *,
        residual: bool | Mapping[str, bool] = True,
        state: str | os.PathLike[str] | None = None,
        start: Start | None = None,
        own: str | Pipeline | None = None,
    ) -> None:
        self.name, self._channel, self._residual = name, channel, residual
        self._shared = Seal(pipeline)
        self._own = own_seal(own, self._shared, name)
        self.is_masked = self._own.is_masked
        self._store = Store(state, f"site {name} of {channel}", self._own)
        self._start = None if start is None else Pretrained(start)
        # The channels that have come down, and the channel of each model in the last parcel.
        names, offered = self._store.read_facts("list of models", [[], {}])
        self._names: list[str] = names
        self._offered: dict[str, str] = offered
        self._unanswered = 0  # The round of an envelope that could not be used.

    # The models.

    def _channel_named(self, name: str | None) -> SiteChannel:
        name = self._channel if name is None else name
        given = self._residual
        residual = given.get(name, True) if isinstance(given, Mapping) else given
        kind = MaskedSiteChannel if self.is_masked else SiteChannel
        return kind(name, self.name, self._store, residual=residual)

    @property
    def model(self) -> Snapshot | None:
        return self._channel_named(None).model

    @property
    def version(self) -> str:
        """What to ask `Hub.download` for."""
        version = self._channel_named(None).version
        return self._start.version if version == NO_VERSION and self._start else version

    def _accept(self, channel: str | None, download: Download) -> Snapshot:
        end = self._channel_named(channel)
        self._list([end.name], self._offered)
        return end.accept(download, self._shared.receiver, self._start)

    def _list(self, names: list[str], offered: dict[str, str]) -> None:
        names = list(dict.fromkeys([*self._names, *names]))
        if (names, offered) != (self._names, self._offered):
            self._store.write_facts("list of models", [names, offered])
            self._names, self._offered = names, offered

    # One channel's bare messages.

    def accept(self, download: Download) -> Snapshot:
        """Returns the hub's model, or raises MissingBaseError: then ask again with NO_VERSION."""
        return self._accept(None, download)

    def upload(
        self, arrays: Mapping[str, Any], round: int, *, is_model: bool = False, weight: float = 1
    ) -> bytes:
        """Codes the trained model against the hub's, in place of any upload for that round."""
        trained, end = Snapshot.over(arrays), self._channel_named(None)
        base = end.model
        if base is not None and not is_model and base.takes_for_update(trained):
            raise InputError(
                f"the upload of site '{self.name}' is a difference from the model, not a model: "
                "call upload_update, or pass is_model=True if it is one"
            )
        if can_follow(trained, base):
            return end.upload(trained, round, weight)
        if self.is_masked:
            raise would_leak(f"the model of site '{self.name}'", _NO_BASE)
        return self._own.pipeline.exact(trained, round, upload_subject(end.name, self.name))

    def upload_update(
        self, difference: Mapping[str, Any], round: int, *, weight: float = 1
    ) -> bytes:
        """Codes a trained model that is given as its difference from the hub's."""
        update, end = Snapshot.over(difference), self._channel_named(None)
        base = end.model
        if base is None or not can_follow(update, base):
            raise InputError(
                f"the update of site '{self.name}' has an array that the hub's model lacks, "
                "or has in another shape"
            )
        return end.upload(base.plus(update), round, weight)

    def save(self) -> bytes:
        """The model and the residual, encrypted if the pipeline encrypts."""
        return self._channel_named(None).sender.save()

    def restore(self, state: bytes) -> None:
        if bytes(state[:8]) in _OLD_STATE_STARTS:
            state = split(state)[-1]
        end = self._channel_named(None)
        end.sender.restore(state)
        self._list([end.name], self._offered)

    # Envelopes.

    def unpack(self, envelope: Sequence[bytes], subject: str) -> Parcel:
        """After a MissingBaseError, answer with `ask_again`."""
        note, records = self._own.open(envelope, None, subject_down(subject, self.name))
        self._unanswered = note.round
        parcel = Parcel(note.round, {}, note.facts, note.data)
        with refusing_damage():
            offered = {each.key: each.channel for each in note.entries if each.version}
            self._list(list(offered.values()), offered)
            for entry, parts in records:
                if entry.version:
                    pieces = [self._accept(entry.channel, Download(entry.version, tuple(parts)))]
                else:
                    pieces = [self._own.receiver.decode(part) for part in parts]
                arrays = assemble(pieces, entry.order)
                parcel.records[entry.key] = Record(arrays, Kind(entry.kind), entry.channel or None)
        return parcel

    def _versions(self) -> dict[str, str]:
        return {name: self._channel_named(name).version for name in self._names}

    def _note(self, round: int) -> Note:
        versions = self._versions()
        held = {channel: version for channel, version in versions.items() if version}
        if self._start and (not held or held != versions):
            held[ANY_CHANNEL] = self._start.version
        return Note(round, held=held)

    def hello(self) -> bytes:
        """Tells `Hub.hear` what this site holds."""
        return self._own.close(self._note(0), [], subject_up(HELLO, self.name))[0]

    def ask_again(self, subject: str) -> Envelope:
        note = self._note(self._unanswered)
        note.asks_again = True
        return self._own.close(note, [], subject_up(subject, self.name))

    def pack(self, parcel: Parcel, subject: str) -> Envelope:
        """Its models take the place of any that were packed for that round."""
        note = Note(parcel.round, parcel.facts, parcel.data, parcel.weight)
        hides_weight = self.is_masked and masks_a_record(parcel)
        # A channel's residual serves one record, and a record that names its channel comes first.
        named = {
            key: each.channel or self._offered.get(key) for key, each in parcel.records.items()
        }
        free = [
            name for name in dict.fromkeys(self._offered.values()) if name not in named.values()
        ]
        parts: list[bytes] = []
        for key, record in parcel.records.items():
            channel = named[key]
            channels = [channel] if channel else [key] if key in free else free
            parts += self._pack_record(note, key, record, channels)
            free = [name for name in free if name != note.entries[-1].channel]
        note.weight = 1 if hides_weight else note.weight
        note.held = {channel: version for channel, version in self._versions().items() if version}
        return self._own.close(note, parts, subject_up(subject, self.name))

    def _pack_record(
        self, note: Note, key: str, record: Record, channels: list[str]
    ) -> list[bytes]:
        arrays = Snapshot.over(record.arrays)
        kind = Kind.EXACT if record.kind is Kind.GUESS else record.kind
        entry, parts, rest = Entry(key, kind.value, order_of(list(arrays))), [], list(arrays)
        is_exact = record.kind in (Kind.EXACT, Kind.METRICS)
        why = "asked" if is_exact else _NO_BASE
        for end in map(self._channel_named, [] if is_exact else channels):
            base = end.model
            if base is None or not (names := fitting(arrays, base)):
                continue
            trained = part_of(arrays, names)
            if record.kind is Kind.GUESS and not base.leads_to(trained):
                why = "it is no update of the model"
                continue
            rest = [name for name in arrays if name not in trained]
            if rest and self.is_masked:
                break
            if record.kind is Kind.UPDATE:
                trained = base.plus(trained)
            parts.append(end.upload(trained, note.round, note.weight))
            if end.sender.overrun:
                note.remarks.append(f"'{key}' up: {end.sender.overrun}")
            kind = Kind.UPDATE if record.kind is Kind.UPDATE else Kind.MODEL
            entry = Entry(key, kind.value, entry.order, end.name, end.version, 1)
            break
        if rest and self.is_masked and record.kind is not Kind.METRICS:
            raise would_leak(f"array '{rest[0]}' of '{key}'", why)
        if rest:
            parts.append(self._own.pipeline.exact(part_of(arrays, rest), note.round))
            count = f"{len(rest)} of {len(arrays)} arrays of " if entry.coded else ""
            note.remarks.append(f"{count}'{key}' went up exact, as {why}")
        note.entries.append(entry._replace(exact=bool(rest)))
        return parts

    # Keys, and the end.

    def set_pipeline(self, pipeline: str | Pipeline, own: str | Pipeline | None = None) -> None:
        """Changes the SPECs and their keys, between two rounds. An own one stays unless given."""
        shared = Seal(pipeline)
        shared.check_masks_like(self._shared, "the old SPEC and the new one")
        if own is None and self._own is not self._shared:
            own = self._own
        seal = own_seal(own, shared, self.name)
        self._versions()  # Opens every state, while its key is at hand.
        self._store.change_seal(seal)
        self._store.write_facts("list of models", [self._names, self._offered])
        self._shared, self._own = shared, seal

    def close(self) -> None:
        """Ends the run, and removes its state."""
        self._names, self._offered = [], {}
        self._store.clear()
