"""The server's end of a federation: who holds what, who may speak, and what each is sent."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._channel import NO_VERSION, Download, HubChannel, Published, upload_subject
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
    subject_down,
    subject_up,
)
from ._files import History
from ._ledger import Ledger
from ._library import InputError, MissingBaseError
from ._masks import MaskedHubChannel, Sum
from ._messages import Pipeline, Snapshot, roster_size
from ._records import assemble, can_follow
from ._store import Store


class Resend(MissingBaseError):
    """A site could not use what it was sent, and has said what it holds. Pack the parcel again."""


def _removal(site: str) -> str:
    """An empty file, so that neither damage nor a lost key lets the site in again."""
    return f"removal of {site}"


class Hub:
    """Threads may share it. fx_pipelines(3) describes the arguments.

    A version is random, and so says nothing about the values.
    """

    def __init__(
        self,
        pipeline: str | Pipeline,
        channel: str = "model",
        *,
        residual: bool | Mapping[str, bool] = True,
        keep: int = 2,
        rebase: bool = False,
        state: str | os.PathLike[str] | None = None,
        sites: Mapping[str, str | Pipeline | None] | None = None,
        history: str | os.PathLike[str] | None = None,
        table: bool = False,
    ) -> None:
        self._shared = Seal(pipeline)
        self.is_masked = self._shared.is_masked
        if table and self.is_masked:
            raise InputError("under 'masked' the hub sees no single site: leave out table=True")
        self._channel, self._residual, self._keep, self._rebase = channel, residual, keep, rebase
        self._lock = threading.RLock()
        self._store = Store(state, f"hub of {channel}", self._shared)
        self._channels: dict[str, HubChannel] = {}
        self._is_open_to_all = sites is None
        self._own: dict[str, Seal | None] = {}
        for name, own in (sites or {}).items():
            self._own[name] = self._own_seal(name, own)
        self._published: list[str] = self._store.read_facts("list of models", [])
        # Each site's version of each channel.
        self._held: dict[str, dict[str, str]] = self._store.read_facts("table of sites", {})
        self._removed: set[str] = set()
        self._held_before: dict[str, dict[str, str] | None] = {}
        self._history_folder, self._has_table = history, table
        self._history = None if history is None else History(history, self._shared.pipeline)
        self._recorded = -1, NO_VERSION  # The history's latest round, and its version.
        self._main: HubChannel | None = None  # Of the history and the table.
        self._ledger = Ledger(0)

    # The models.

    def _channel_named(self, name: str | None) -> HubChannel:
        name = self._channel if name is None else name
        with self._lock:
            if name not in self._channels:
                given = self._residual
                residual = given.get(name, True) if isinstance(given, Mapping) else given
                self._channels[name] = (MaskedHubChannel if self.is_masked else HubChannel)(
                    name,
                    self._store,
                    residual=residual and not self._rebase,
                    rebase=self._rebase,
                    keep=self._keep,
                )
            return self._channels[name]

    @property
    def model(self) -> Snapshot | None:
        """What the sites train from: the published model, as it decodes."""
        return self._channel_named(None).model

    @property
    def version(self) -> str:
        return self._channel_named(None).version

    @property
    def difference(self) -> bytes | None:
        """The message from the version before to this one, unless this one went out whole."""
        return self._channel_named(None).difference

    def publish(
        self,
        arrays: Mapping[str, Any],
        round: int,
        channel: str | None = None,
        *,
        guess: bool = False,
    ) -> Snapshot:
        """Codes a model for all sites. Publishing the same arrays again changes nothing."""
        source = Snapshot.over(arrays)
        with self._lock:
            self._turn_to(round)
            end = self._channel_named(channel)
            if end.name not in self._published:
                self._store.write_facts("list of models", [*self._published, end.name])
                self._published.append(end.name)
            if remark := end.publish(source, round, guess=guess):
                self._ledger.remark(f"'{end.name}' down: {remark}")
            self._follow(end, round)
            return end.recent[-1].coded

    def _follow(self, end: HubChannel, round: int) -> None:
        if self._main is None or end.name == self._channel:
            self._main = end
        if end is self._main and round > self._recorded[0]:
            self._record(round)

    def _catch_up(self, end: HubChannel) -> None:
        """A restarted hub may serve a round that an earlier process published."""
        if self._main is None and end.model is not None:
            self._turn_to(end.model.round)
            self._follow(end, end.model.round)

    def publish_for(
        self,
        site: str,
        arrays: Mapping[str, Any],
        round: int,
        channel: str | None = None,
        *,
        guess: bool = False,
    ) -> Record:
        """For a caller that cannot tell whether other sites get the same model."""
        source = Snapshot.over(arrays)
        with self._lock:
            shared = self._channel_named(channel)
            end = self._channel_named(f"{shared.name} of {site}")
            if end.model is None and self._may_share(shared, site, source, round):
                end = shared
            return Record(self.publish(source, round, end.name, guess=guess), Kind.MODEL, end.name)

    def _may_share(self, end: HubChannel, site: str, source: Snapshot, round: int) -> bool:
        """Other sites' model is a base for this one only if it is known to be everybody's."""
        if self.is_masked or end.model is None or end.is_latest(source):
            return True
        holders = [name for name, held in self._held.items() if held.get(end.name) == end.version]
        has_split = any(name.startswith(f"{end.name} of ") for name in self._published)
        return site in holders or (len(holders) > 1 and round != end.model.round and not has_split)

    def _record(self, round: int) -> None:
        """Round N of the history is the model that round N began with."""
        if self._history is not None and self._main is not None:
            self._history.add(self._main.recent[-1].coded, round, message=self._main.difference)
            self._recorded = round, self._main.version

    # One channel's bare messages.

    def download(self, held: str = NO_VERSION) -> Download:
        """For a site that holds that version."""
        with self._lock:
            end = self._channel_named(None)
            if end.model is None:
                raise InputError("no model has been published yet")
            self._catch_up(end)
            download = self._download(end, held, None)
            self._ledger.down.add(sum(map(len, download.messages)), end.model.nbytes)
            return download

    def _download(self, end: HubChannel, held: str, site: str | None) -> Download:
        download, why_whole = end.download(held)
        if why_whole:
            self._ledger.remark(f"'{end.name}' went down whole, as {why_whole}", site)
        return download

    def receive(self, message: bytes, round: int, sender: str) -> Snapshot:
        """Decodes an upload, which must be that sender's for that round."""
        with self._lock:
            end, seal = self._channel_named(None), self._seal_for(sender)
            if self.is_masked:
                raise InputError("a masked upload cannot be decoded: call collect, and then sum")
            if self._rebase:
                raise InputError("a hub that rebases takes only envelopes: call unpack")
            bases = [each.coded for each in end.recent]
        subject = upload_subject(end.name, sender)
        lazy = self._store.is_on_disk  # It saves memory, and costs a second decoding.
        trained = seal.receiver.decode(message, round, subject, bases=bases, lazy=lazy)
        with self._lock:
            self._catch_up(end)
            self._ledger.up.add(len(message), trained.nbytes)
            if not any(can_follow(trained, base) for base in bases):
                why = "no model with such arrays came down"
                self._ledger.remark(f"'{end.name}' went up exact, as {why}", sender)
            self._enter(end, sender, trained, 1, round)
        return trained

    # Masked sums.

    @property
    def roster_size(self) -> int:
        """How many uploads a sum needs, or 0 without masks."""
        return roster_size(self._shared)

    def _masked(self, channel: str | None) -> MaskedHubChannel:
        """By default the channel that has uploads, or else the main one."""
        ends = [end for end in self._channels.values() if isinstance(end, MaskedHubChannel)]
        default = next((end for end in ends if end.uploads), self._main)
        end = default if channel is None and default else self._channel_named(channel)
        if not isinstance(end, MaskedHubChannel):
            raise InputError("the hub has no masked uploads, as its SPEC lacks 'masked'")
        return end

    def collect(self, message: bytes, round: int, sender: str) -> None:
        """Keeps a bare masked upload for the sum, in place of any that the sender gave before."""
        with self._lock:
            end = self._masked(self._channel)
            self._catch_up(end)
            self._ledger.up.add(len(message), 0)
            self._collect(end, sender, message, round)

    def _collect(self, end: MaskedHubChannel, site: str, message: bytes, round: int) -> None:
        end.collect(site, message, self._seal_for(site), round)
        self._ledger.up.add(0, end.recent[-1].coded.nbytes)

    def uploaded(self, channel: str | None = None) -> list[str]:
        """The sites whose uploads wait for the sum."""
        with self._lock:
            return list(self._masked(channel).uploads)

    def sum(self, sites: Iterable[str] = (), channel: str | None = None) -> Sum:
        """Ends the round. A NoSum names those of `sites` that sent nothing."""
        with self._lock:
            return self._masked(channel).sum(sites)

    def abandon(self, channel: str | None = None) -> None:
        """Ends the round with no sum. Its uploads are dropped, and late ones are refused."""
        with self._lock:
            self._masked(channel).abandon()

    # Envelopes.

    def pack(self, site: str, parcel: Parcel, subject: str, *, can_ask: bool = False) -> Envelope:
        """With `can_ask`, the site is taken to hold all that it may, as it can ask for the rest."""
        with self._lock:
            seal = self._seal_for(site)
            self._turn_to(parcel.round)
            note = Note(parcel.round, parcel.facts, parcel.data)
            parts: list[bytes] = []
            plain = len(parcel.data)
            for key, record in parcel.records.items():
                arrays = Snapshot.over(record.arrays)
                entry, messages = self._pack_record(
                    site, key, record, arrays, parcel.round, can_ask=can_ask
                )
                note.entries.append(entry)
                parts += messages
                plain += arrays.nbytes
            envelope = seal.close(note, parts, subject_down(subject, site))
            self._ledger.down.add(sum(map(len, envelope)), plain)
            if can_ask:
                self._held_before[site] = held = self._held.get(site)
                sent = {entry.channel: entry.version for entry in note.entries if entry.version}
                self._learn(site, {**(held or {}), **sent})
            return envelope

    def _pack_record(
        self, site: str, key: str, record: Record, arrays: Snapshot, round: int, *, can_ask: bool
    ) -> tuple[Entry, Sequence[bytes]]:
        if record.kind is Kind.UPDATE:
            raise InputError(f"record '{key}' is an update, and a hub sends only models")
        entry = Entry(key, Kind.EXACT.value, order_of(list(arrays)))
        if not arrays:
            return entry, []
        end = self._channel_named(record.channel or key)
        is_exact = record.kind in (Kind.EXACT, Kind.METRICS)
        if is_exact or end.has_replaced(arrays):
            why = "as asked" if is_exact else "as a later model has replaced it"
            self._ledger.remark(f"'{key}' went down exact, {why}", site)
            return entry._replace(exact=True), [self._seal_for(site).pipeline.exact(arrays, round)]
        self.publish(arrays, round, end.name, guess=record.kind is Kind.GUESS)
        held = self._held.get(site)
        if held is None:
            version = end.best_guess if can_ask else NO_VERSION
        else:
            version = held.get(end.name, held.get(ANY_CHANNEL, NO_VERSION))
        messages = self._download(end, version, site).messages
        return Entry(
            key, Kind.MODEL.value, entry.order, end.name, end.version, len(messages)
        ), messages

    def unpack(
        self, site: str, envelope: Sequence[bytes], subject: str, round: int | None = None
    ) -> Parcel:
        """Raises Resend if the site asks again, and InputError if the envelope is not in order."""
        seal = self._seal_for(site)
        note, records = seal.open(envelope, round, subject_up(subject, site))
        with self._lock:
            self._learn(site, note.held)
            for entry in note.entries:
                if entry.channel in self._published:
                    self._catch_up(self._channel_named(entry.channel))
            self._ledger.up.add(sum(map(len, envelope)), len(note.data))
            for remark in note.remarks:
                self._ledger.remark(remark, site)
            if note.asks_again:
                self._ledger.remark("sent again, as the site lacked the model", site)
                raise Resend(f"site '{site}' lacks the model that it was taken to hold")
        parcel = Parcel(note.round, {}, note.facts, note.data, note.weight)
        with refusing_damage():
            for entry, parts in records:
                if entry.coded and self.is_masked:
                    parcel.records[entry.key] = self._keep_masked(site, note, entry, parts[0])
                    continue
                exact = [seal.receiver.decode(part) for part in parts[entry.coded :]]
                coded = self._decode(site, note, entry, parts[0]) if entry.coded else []
                with self._lock:
                    self._ledger.up.add(0, sum(piece.nbytes for piece in [*exact, *coded[:1]]))
                arrays = assemble([*exact, *coded], entry.order)
                parcel.records[entry.key] = Record(arrays, Kind(entry.kind), entry.channel or None)
        return parcel

    def _keep_masked(self, site: str, note: Note, entry: Entry, message: bytes) -> Record:
        with self._lock:
            end = self._masked(entry.channel)
            if entry.version != end.version:
                raise MissingBaseError(f"site '{site}' worked from another model than the latest")
            self._collect(end, site, message, note.round)
        return Record({}, Kind.MASKED, end.name)

    def _decode(self, site: str, note: Note, entry: Entry, message: bytes) -> list[Snapshot]:
        end, base = self._base_of(site, entry)
        trained = self._seal_for(site).receiver.decode(
            message,
            note.round,
            upload_subject(end.name, site),
            bases=[base.coded],
            lazy=self._store.is_on_disk,
        )
        with self._lock:
            self._enter(end, site, trained, note.weight, note.round)
        is_update = Kind(entry.kind) is Kind.UPDATE
        return [trained.minus(base.coded)] if is_update else base.rebased(trained)

    def _base_of(self, site: str, entry: Entry) -> tuple[HubChannel, Published]:
        with self._lock:
            end = self._channel_named(entry.channel)
            for each in end.recent:
                if each.version == entry.version:
                    return end, each
        raise MissingBaseError(f"site '{site}' worked from none of the last {self._keep} models")

    def _enter(
        self, end: HubChannel, site: str, model: Snapshot, weight: float, round: int
    ) -> None:
        if self._has_table and end is self._main and round == self._ledger.round:
            self._ledger.enter(site, model, weight, end.model)

    # The sites.

    def hear(self, site: str, hello: bytes) -> None:
        """Learns what a site holds, from its `hello`."""
        note, _ = self._seal_for(site).open([hello], None, subject_up(HELLO, site))
        with self._lock:
            self._learn(site, note.held)

    def undo(self, site: str) -> None:
        """The last envelope for that site never arrived."""
        with self._lock:
            if site in self._held_before:
                self._learn(site, self._held_before.pop(site))

    def _learn(self, site: str, held: dict[str, str] | None) -> None:
        if held != self._held.get(site):
            self._held.pop(site, None)
            self._held.update({} if held is None else {site: held})
            self._save_sites()

    def _save_sites(self) -> None:
        self._store.write_facts("table of sites", self._held)

    def _own_seal(self, site: str, own: str | Pipeline | None) -> Seal | None:
        if own is None:
            return None
        seal = own_seal(own, self._shared, site)
        probe = seal.probe()
        for other, theirs in self._own.items():
            if other != site and theirs is not None and theirs.opens(probe):
                raise InputError(
                    f"sites '{other}' and '{site}' have the same secret: give each its own key"
                )
        return seal

    def admits(self, site: str) -> bool:
        is_removed = site in self._removed or self._store.has(_removal(site))
        return not is_removed and (self._is_open_to_all or site in self._own)

    def _seal_for(self, site: str) -> Seal:
        with self._lock:
            if not self.admits(site):
                raise InputError(f"site '{site}' is not one of this federation's")
            return self._own.get(site) or self._shared

    def set_site(self, name: str, own: str | Pipeline | None = None) -> None:
        """Admits a site, or changes the SPEC and the key that are its own."""
        with self._lock:
            self._own[name] = self._own_seal(name, own)
            self._removed.discard(name)
            self._store.remove(_removal(name))

    def remove_site(self, name: str) -> None:
        with self._lock:
            self._own.pop(name, None)
            self._removed.add(name)
            self._store.write(_removal(name), b"")
            self._learn(name, None)

    def set_pipeline(self, pipeline: str | Pipeline) -> None:
        """Changes the shared SPEC and key. Call it before the next model is published."""
        with self._lock:
            shared = Seal(pipeline)
            shared.check_masks_like(self._shared, "the old SPEC and the new one")
            for site, own in self._own.items():
                if own is not None:
                    own_seal(own, shared, site)  # The new key must be no site's.
            ends = [self._channel_named(name) for name in self._published]  # With the old key.
            self._store.change_seal(shared)
            self._store.write_facts("list of models", self._published)
            self._shared = shared
            if self._history_folder is not None:
                self._history = History(self._history_folder, self._shared.pipeline)
            for end in ends:
                end.forget_messages()
            self._save_sites()

    # The rounds.

    def _turn_to(self, round: int) -> None:
        if round > self._ledger.round:
            self.end_round()
            self._ledger.round = round

    def end_round(self) -> str:
        """Logs the round's line and returns it. The next round, and `close`, do so by themselves."""
        with self._lock:
            ledger, self._ledger = self._ledger, Ledger(self._ledger.round)
            return ledger.close()

    def close(self) -> None:
        """Ends the run, and removes its state."""
        with self._lock:
            self.end_round()
            if self._main is not None and self._main.version != self._recorded[1]:
                self._record(self._recorded[0] + 1)
            self._main = None
            self._channels.clear()
            self._published.clear()
            self._held.clear()
            self._store.clear()
