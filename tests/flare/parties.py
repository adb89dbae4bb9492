"""A server and its sites in one process, whose messages take FLARE's way through the filters."""

import uuid
from types import SimpleNamespace

from nvflare.apis.fl_constant import FLContextKey as Prop
from nvflare.apis.fl_context import FLContextManager
from nvflare.apis.shareable import make_copy
from nvflare.apis.utils.fl_context_utils import gen_new_peer_ctx
from nvflare.apis.utils.task_utils import apply_filters
from nvflare.app_common.decomposers import common_decomposers, numpy_decomposers
from nvflare.fuel.utils import fobs
from nvflare.private.fed.utils.fed_utils import fobs_initialize

fobs_initialize()
common_decomposers.register()
numpy_decomposers.register()


class Party:
    def __init__(self, name, component, scope=None, **chains):
        self.component, self.panics = component, []
        component.system_panic = lambda reason, ctx: self.panics.append(reason)
        self.runner = SimpleNamespace(
            **{"task_data_filters": {}, "task_result_filters": {}, **chains}
        )
        self.runner.config = self.runner
        private = {Prop.RUNNER: self.runner, Prop.SCOPE_OBJECT: scope}
        self.engine = SimpleNamespace(get_clients=lambda: [SimpleNamespace(name=n) for n in "ab"])
        self.contexts = FLContextManager(self.engine, name, "job", {}, private)
        self.event("_start_run")

    def event(self, name):
        ctx = self.contexts.new_context()
        self.component.handle_event(name, ctx)
        return ctx

    def filter(self, chain, direction, shareable, ctx):
        name, task = f"task_{chain}_filters", ctx.get_prop(Prop.TASK_NAME)
        return apply_filters(name, shareable, ctx, getattr(self.runner, name), task, direction)


class Task:
    """One task of one site. `wire` has the bytes that went down, and then those that came up."""

    def __init__(self, server, site, name="train"):
        self.server, self.site, self.wire = server, site, []
        self.at_site, self.at_server = site.event("_before_pull_task"), server.event("")
        self.at_server.set_peer_context(gen_new_peer_ctx(self.at_site))
        for key, value in {Prop.TASK_NAME: name, Prop.TASK_ID: str(uuid.uuid4())}.items():
            for ctx in (self.at_site, self.at_server):
                ctx.set_prop(key, value, sticky=False)

    def _carry(self, shareable):
        self.wire.append(fobs.dumps(shareable))
        return fobs.loads(self.wire[-1])

    def down(self, shareable):
        sent = self.server.filter("data", "out", make_copy(shareable), self.at_server)
        return self.site.filter("data", "in", self._carry(sent), self.at_site)

    def up(self, shareable):
        sent = self.site.filter("result", "out", shareable, self.at_site)
        return self.server.filter("result", "in", self._carry(sent), self.at_server)
