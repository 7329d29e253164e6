"""What object stores share. A provider subclasses five classes:

| Class | The provider supplies |
|---|---|
| `Requester` | Each request's URL and signature, with `Credentials` to sign by |
| `Reply` | What its error codes mean |
| `Objects` | The requests that look, read, list and delete |
| `Upload` | The requests that create an object |
| `ObjectStore` | The backend, with what only some stores can do: copy, sign, clean |
"""
