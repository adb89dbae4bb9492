"""Flower nodes in this process. Messages and contexts go through Flower's own serializer."""

import contextlib
import uuid
from types import SimpleNamespace

from flwr.app import Context, Error, Message, RecordDict
from flwr.common import serde
from flwr.serverapp import Grid

RUN = 7

with contextlib.suppress(ImportError):  # Recent releases take a new message's sender from here.
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = RUN, 1, 1


class LocalGrid(Grid):
    """`traffic` lists each message as (direction, node, bytes). `tamper` may replace a reply."""

    run = SimpleNamespace(run_id=RUN)
    pull_interval = 0
    set_run = create_message = None

    def __init__(self, app, nodes):
        self.apps = dict.fromkeys(range(10, 10 + nodes), app)
        self.contexts, self.replies, self.traffic = {}, {}, []
        self.tamper = lambda reply: reply

    def get_node_ids(self):
        return list(self.apps)

    def carry(self, message, direction, node):
        proto = serde.message_to_proto(message)
        self.traffic.append((direction, node, proto.SerializeToString()))
        return serde.message_from_proto(proto)

    def deliver(self, message):
        node = message.metadata.dst_node_id
        context = Context(RUN, node, {"partition-id": node - 10}, RecordDict(), {})
        if node in self.contexts:
            context = serde.context_from_proto(self.contexts[node])
        try:
            reply = self.apps[node](self.carry(message, "down", node), context)
            self.contexts[node] = serde.context_to_proto(context)
        except Exception as error:
            reply = Message(Error(2, repr(error)), reply_to=message)
        return self.tamper(self.carry(reply, "up", node))

    def push_messages(self, messages):
        ids = []
        for message in messages:
            ids.append(str(uuid.uuid4()))
            message.metadata.__dict__.update(_run_id=RUN, _src_node_id=1, _message_id=ids[-1])
            self.replies[ids[-1]] = self.deliver(message)
        return ids

    def pull_messages(self, message_ids):
        return [self.replies.pop(i) for i in list(message_ids) if self.replies.get(i)]

    def send_and_receive(self, messages, *, timeout=None):
        return self.pull_messages(self.push_messages(messages))

    def sent(self, direction):
        return [len(data) for way, _, data in self.traffic if way == direction]
