"""What object stores share. A provider subclasses six classes:

| Class | The provider supplies |
|---|---|
| `Requester` | Each request's URL and signature, with `Credentials` to sign by |
| `Reply` | What its error codes mean |
| `Objects` | The requests that look, read, list and delete |
| `Upload` | The requests that create an object at once |
| `Multipart` | Those that create it from parts |
| `ObjectStore` | The backend, with what only some stores can do: copy, sign, clean |
"""
