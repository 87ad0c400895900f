# The installation that the browser tests expect, before the proxy's settings are merged in.
version: 1.3.12

interface:
  customWelcome: 'Grüß Gott, {{user.name}}'

mcpSettings:
  allowedDomains: ['http://127.0.0.1:8791']

mcpServers:
  notes:
    type: streamable-http
    url: http://127.0.0.1:8791/mcp
    requiresOAuth: false
    startup: false

endpoints:
  custom:
  - name: Basement
    baseURL: ${BASEMENT_URL}
    apiKey: ${TOOLCARDS_API_KEY}
    models:
      default: [m]
      fetch: false
