model_list:
  - model_name: assistant
    litellm_params: { model: stub/assistant }
litellm_settings:
  telemetry: false
  cache: true
  cache_params: { type: local }
  callbacks: [hooks.cache_per_user]
  custom_provider_map:
    - { provider: stub, custom_handler: hooks.assistant }
general_settings:
  custom_auth: hooks.authenticate
