"""The executor that runs trials in this process."""

from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import cached_property

from evalkit.catalog.config import Config
from evalkit.catalog.options import DEFAULT_CONCURRENCY, RunOptions
from evalkit.core.context import Web
from evalkit.core.environment import Environment
from evalkit.core.open_files import raise_limit
from evalkit.core.results import Attempt
from evalkit.core.standstill import give_back_standstills
from evalkit.endpoint.client import Client
from evalkit.endpoint.model import Clients, Role
from evalkit.execution.context import TrialContext
from evalkit.execution.executor import Channel, Job
from evalkit.execution.sandboxes import SandboxPool
from evalkit.execution.trial import grade_stored, run_trial
from evalkit.sandbox.backend import Backend, choose_backend


class LocalExecutor(AsyncExitStack):
    """Opens clients, the web and sandboxes as they are needed, and closes them with its block."""

    def __init__(self, options: RunOptions, config: Config) -> None:
        super().__init__()
        give_back_standstills()
        raise_limit()
        self._config, self._settings = config, options.sandbox_settings(config)
        most = self._settings.concurrency or options.concurrency or DEFAULT_CONCURRENCY
        self.clients = Clients(options.retries)
        self.sandboxes = SandboxPool(most, self._settings, fits_all=options.fit_to_host)
        self.push_async_callback(self.clients.close)
        self.push_async_callback(self.sandboxes.close)

    async def find_host(self, environments: Sequence[Environment]) -> Backend:
        backend = await choose_backend(self._settings, environments)
        self.sandboxes.start(backend)
        return backend

    def hold_images(self, environments: Sequence[Environment]) -> AbstractAsyncContextManager[None]:
        return self.sandboxes.hold_images(environments)

    def transfers(self) -> Sequence[str]:
        return self.sandboxes.transfers()

    def calls_to(self, model: Role) -> Client:
        return self.clients.of(model)

    def attempt(self, job: Job, channel: Channel) -> Awaitable[None]:
        trial = run_trial(job, context := self.context(job, channel))
        return context.checkpoints.guarding(trial) if job.row.agent_environment(job.task) else trial

    def grade(self, job: Job, attempt: Attempt, channel: Channel) -> Awaitable[None]:
        return grade_stored(job, attempt, self.context(job, channel))

    def context(self, job: Job, channel: Channel) -> TrialContext:
        return TrialContext(job, channel, self.clients, self.sandboxes, lambda: self._web)

    @cached_property
    def _web(self) -> Web:
        from evalkit.web.service import WebService

        web = WebService(self._config.web)
        self.push_async_callback(web.close)
        return web
