"""The AG-UI protocol: a run's input, and its events."""

from toolcards.model.request import ChatRequest, Incoming
from toolcards.protocols.ag_ui.encoder import RunWriter
from toolcards.protocols.ag_ui.load import Run, read_run
from toolcards.protocols.encoder import Setting, View, Writer


class AgUiView(View):
    name = "ag-ui"

    def read(self, incoming: Incoming) -> ChatRequest:
        return read_run(incoming)

    def writer(self, request: ChatRequest, setting: Setting) -> Writer:
        assert isinstance(request, Run)
        return RunWriter(setting, request)

    def sample_request(self) -> ChatRequest:
        return Run(**vars(super().sample_request()))
