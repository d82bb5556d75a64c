# The document of `api.rs`. Its schemas are incomplete on purpose.
openapi: 3.1.0
security: [{ token: [] }]
x-bodies:
  name: &name { content: { application/json: { schema: { required: [name], properties: { name: { type: string } } } } } }
  text: &text { content: { application/json: { schema: { required: [text], properties: { text: { type: string } } } } } }
  file: &file
    content: { application/json: { schema: { required: [text], properties: { name: { type: string }, text: { type: string } } } } }
paths:
  /folders: { get: {}, post: {} }
  /folders/{id}: { get: {}, delete: {} }
  /folders/{folder_id}/files: { get: {}, post: { requestBody: *file } }
  /files: { get: { parameters: [{ name: limit, in: query }, { name: page_token, in: query }] } }
  /files/bulk-delete:
    post:
      requestBody:
        content: { application/json: { schema: { required: [ids], properties: { ids: { type: array, items: { type: string } } } } } }
  /files/{file_id}: { get: {}, patch: { requestBody: *file }, delete: {} }
  /files/{file_id}/speech: { get: {} }
  /files/{file_id}/rename: { post: { requestBody: *name } }
  /files/{file_id}/copy: { post: {} }
  /files/{file_id}/move:
    post: { requestBody: { content: { application/json: { example: { folder_id: 1 }, schema: { required: [folder_id] } } } } }
  /files/{file_id}/email: { post: {} }
  /files/{file_id}/fax: { post: { requestBody: *text } }
  /chats: { get: {}, post: { requestBody: *name } }
  /chats/{id}: { get: {}, delete: {} }
  /chats/{id}/messages: { get: {}, post: { requestBody: *text } }
  /chats/{id}/attachments:
    post: { requestBody: { content: { application/json: { schema: { required: [file_id], properties: { file_id: { type: string } } } } } } }
  /pages: { get: {}, post: { requestBody: *text } }
  /pages/{id}: { get: {}, delete: {} }
  /posts: { get: { security: [] }, post: { requestBody: *text } }
  /posts/{id}: { get: { security: [] }, delete: {} }
  /notes: { get: {}, post: { requestBody: *text }, delete: {} }
  /logout: { get: {} }
  /webhooks: { post: { requestBody: *name } }
  /webhooks/{id}: { delete: {} }
components:
  securitySchemes: { token: { type: http, scheme: bearer } }
