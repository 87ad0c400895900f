# The librechat.yaml of an installation that was there before the proxy.
version: 1.3.12
cache: true   # the default

interface:
  customWelcome: 'Grüß Gott, {{user.name}}'
  # presets: false

# Only these MCP servers may be added.
mcpSettings:
  allowedDomains: ['mcp.example.com', "*.tools.example"]  # ask before you add one

mcpServers:  # none yet
#  files:
#    command: files-mcp

endpoints:
  agents:
    recursionLimit: 50
  custom:
  # The model in the basement.
  - name: Basement
    baseURL: ${BASEMENT_URL}
    apiKey: 'none'
    models:
      default: [m]
      fetch: false
    titlePrompt: |
      A short title for this:
      # not a comment
      {convo}

  # - name: Attic

# Uploads
fileConfig:
  serverFileSizeLimit: 100  # MB
