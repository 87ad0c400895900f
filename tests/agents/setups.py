"""How each real agent is set up: on loopback, with a scripted model, and with telemetry off."""

import json
import secrets
import shlex
from contextlib import contextmanager

from tests.agents.model import running_model
from tests.agents.rig import APPS, Rig, Server, installed


def in_shell(shell, subagent=None):
    """Spells a script's calls for an agent whose tools are a shell and perhaps a sub-agent."""

    def spell(name, arguments):
        if name == "delegate" and subagent:
            tool, options = subagent
            return tool, {"description": "Check Oslo", "prompt": arguments["task"], **options}
        if name not in ("get_weather", "wait", "send"):
            return name, arguments
        command = shlex.join(["./tool", name, *arguments.values()])
        if shell == "terminal":
            # Hermes holds a command for approval only if it looks dangerous.
            return shell, {"command": f"rm -rf ./absent; {command}" if name == "send" else command}
        return shell, {"command": command, "description": "Run the tool"}

    return spell


@contextmanager
def hermes(folder):
    with running_model(in_shell("terminal")) as model:
        rig = Server(model, folder, "responses", "/v1")
        rig.key, rig.model_name = secrets.token_hex(24), "hermes-agent"
        provider = {"provider": "custom", "default": "scripted", "base_url": model.url}
        config = {
            "model": {
                **provider,
                "api_key": "none",
                "context_length": 128000,
                "supports_vision": True,
            },
            "terminal": {"backend": "local", "cwd": str(rig.cwd)},
            "platform_toolsets": {"api_server": ["terminal", "file"]},
            "approvals": {"mode": "manual"},
            "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            "model_catalog": {"enabled": False},
            "curator": {"enabled": False},
            "kanban": {"dispatch_in_gateway": False},
            "memory": {"memory_enabled": False, "user_profile_enabled": False},
            "agent": {"environment_probe": False},
            "auxiliary": {"title_generation": {"enabled": False}},
        }
        (rig.home / "config.yaml").write_text(json.dumps(config))
        # Without a fresh cache that holds something, Hermes fetches a list of models.
        (rig.home / "models_dev_cache.json").write_text('{"custom": {"models": {}}}')
        rig.command = [str(installed("hermes") / "bin/hermes"), "gateway", "run"]
        rig.env |= {
            "HERMES_HOME": str(rig.home),
            "API_SERVER_ENABLED": "true",
            "API_SERVER_HOST": "127.0.0.1",
            "API_SERVER_PORT": str(rig.port),
            "API_SERVER_KEY": rig.key,
        }
        with rig:
            yield rig


def _python_server(model, folder, api, path=""):
    rig = Server(model, folder, api, path)
    rig.env |= {
        "PYTHONPATH": str(APPS),
        "OPENAI_BASE_URL": model.url,
        "OPENAI_API_KEY": "none",
        "AGNO_TELEMETRY": "false",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
        "GOOGLE_GEMINI_BASE_URL": model.url.removesuffix("/v1"),
        "GOOGLE_API_KEY": "none",
        "GOOGLE_GENAI_USE_VERTEXAI": "false",
        "OTEL_SDK_DISABLED": "true",
        "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
        "ENABLE_INSTRUMENTATION": "false",
    }
    return rig


@contextmanager
def _ag_ui(folder, program, module):
    with running_model() as model:
        rig = _python_server(model, folder, "ag-ui", "/agui")
        uvicorn = str(installed(program) / "bin/uvicorn")
        rig.command = [uvicorn, f"{module}:app", "--host", "127.0.0.1", "--port", str(rig.port)]
        with rig:
            yield rig


def pydantic_ai(folder):
    return _ag_ui(folder, "pydantic-ai", "pydantic_app")


def agno(folder):
    return _ag_ui(folder, "agno", "agno_app")


def google_adk(folder):
    return _ag_ui(folder, "google-adk", "adk_app")


def strands(folder):
    return _ag_ui(folder, "strands", "strands_app")


def agent_framework(folder):
    return _ag_ui(folder, "agent-framework", "framework_app")


def langgraph_agui(folder):
    return _ag_ui(folder, "langgraph", "langgraph_app")


@contextmanager
def langgraph(folder):
    with running_model() as model:
        rig = _python_server(model, folder, "langgraph")
        names = ("agent", "nested", "question", "per_call", "confirm", "paused", "summary")
        graphs = {name: f"graphs:served_{name}" for name in names}
        config = {"dependencies": ["."], "graphs": graphs}
        (rig.cwd / "langgraph.json").write_text(json.dumps(config))
        rig.command = [str(installed("langgraph") / "bin/langgraph"), "dev", "--no-browser"]
        rig.command += ["--host", "127.0.0.1", "--port", str(rig.port), "--no-reload"]
        rig.command += ["--allow-blocking", "--n-jobs-per-worker", "10"]
        with rig:
            yield rig


@contextmanager
def opencode(folder):
    with running_model(in_shell("bash", ("task", {"subagent_type": "general"}))) as model:
        rig = Rig(model, folder)
        modalities = {"input": ["text", "image"], "output": ["text"]}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model.url, "apiKey": "none"},
            "models": {"scripted": {"modalities": modalities}},
        }
        config = {
            "provider": {"test": provider},
            "enabled_providers": ["test"],
            "model": "test/scripted",
            "share": "disabled",
            "permission": {"bash": {"*": "ask", "./tool get_*": "allow", "./tool wait": "allow"}},
        }
        program = installed("opencode") / "node_modules/.bin/opencode"
        rig.command = [str(program), "acp", "--hostname", "127.0.0.1"]
        off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        rig.env |= {f"OPENCODE_DISABLE_{name}": "1" for name in off}
        rig.env |= {"OPENCODE_PURE": "1", "npm_config_offline": "true"}
        rig.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
        yield rig


@contextmanager
def _claude(folder, program, executable):
    subagent = ("Agent", {"subagent_type": "general-purpose", "run_in_background": False})
    with running_model(in_shell("Bash", subagent)) as model:
        rig, place = Rig(model, folder), installed(program)
        allowed = ["Bash(./tool get_weather:*)", "Bash(./tool wait)"]
        settings = {"permissions": {"allow": allowed}}
        (rig.home / ".claude").mkdir()
        (rig.home / ".claude/settings.json").write_text(json.dumps(settings))
        rig.command = [str(place / "node_modules/.bin" / executable)]
        rig.env |= {
            "PATH": f"{place / 'node/bin'}:{rig.env['PATH']}",
            "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "none",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        }
        yield rig


def claude_acp(folder):
    return _claude(folder, "claude-acp", "claude-agent-acp")


def claude_code(folder):
    return _claude(folder, "claude-code", "claude")


def _npm_agent(model, folder, program, *command):
    rig, place = Rig(model, folder), installed(program)
    rig.command = [str(place / "node_modules/.bin" / command[0]), *command[1:]]
    rig.env["PATH"] = f"{place / 'node/bin'}:{rig.env['PATH']}"
    return rig


def _write(path, text):
    path.parent.mkdir()
    path.write_text(text)


CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, apps = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{url}" }}
"""
# Gemini CLI and Qwen Code have these in common.
QUIET = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


@contextmanager
def codex(folder):
    def spell(*call):
        name, arguments = in_shell("exec_command")(*call)
        return name, {"cmd": arguments["command"]} if name == "exec_command" else arguments

    with running_model(spell) as model:
        rig = _npm_agent(model, folder, "codex", "codex-acp")
        _write(rig.home / ".codex/config.toml", CODEX_CONFIG.format(url=model.url))
        yield rig


@contextmanager
def gemini(folder):
    with running_model(in_shell("run_shell_command")) as model:
        rig = _npm_agent(model, folder, "gemini", "gemini", "--acp")
        # It would download ripgrep, and ask a second model to choose the model.
        settings = {**QUIET, "tools": {"useRipgrep": False}, "model": {"name": "gemini-2.5-pro"}}
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
        _write(rig.home / ".gemini/settings.json", json.dumps(settings))
        rig.env["GEMINI_API_KEY"] = "none"
        rig.env["GOOGLE_GEMINI_BASE_URL"] = model.url.removesuffix("/v1")
        yield rig


@contextmanager
def qwen(folder):
    with running_model(in_shell("run_shell_command")) as model:
        rig = _npm_agent(model, folder, "qwen", "qwen", "--acp")
        # These would call the model after each turn.
        memory = {"enableManagedAutoMemory": False, "enableManagedAutoDream": False}
        settings = {**QUIET, "ui": {"enableFollowupSuggestions": False}, "memory": memory}
        settings["model"] = {"generationConfig": {"modalities": {"image": True}}}
        _write(rig.home / ".qwen/settings.json", json.dumps(settings))
        rig.env |= {
            "OPENAI_API_KEY": "none",
            "OPENAI_BASE_URL": model.url,
            "OPENAI_MODEL": "scripted",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
        }
        yield rig


@contextmanager
def kimi(folder):
    with running_model(in_shell("Bash")) as model:
        rig = _npm_agent(model, folder, "kimi", "kimi", "acp")
        rig.env |= {
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
            "KIMI_MODEL_NAME": "scripted",
            "KIMI_MODEL_PROVIDER_TYPE": "openai",
            "KIMI_MODEL_BASE_URL": model.url,
            "KIMI_MODEL_API_KEY": "none",
        }
        yield rig
