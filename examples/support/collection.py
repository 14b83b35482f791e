"""The documents' vectors in embedded Qdrant. They are kept between runs, and made again when the text changes."""

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from qdrant_client import QdrantClient, models

from support import minilm


@dataclass(frozen=True)
class Collection:
    client: QdrantClient
    name: str

    def prepare(self, passages: Sequence[tuple[str | None, str]]) -> bool:
        """Empties the collection unless it holds exactly these (source, text) pairs. Returns whether it is empty."""
        fingerprint = hashlib.sha256(json.dumps([minilm.MODEL, passages]).encode()).hexdigest()
        metadata = {"passages": fingerprint}
        if self.client.collection_exists(self.name):
            stored = self.client.get_collection(self.name)
            if stored.config.metadata == metadata and stored.points_count == len(passages):
                return False
            self.client.delete_collection(self.name)
        print(f"Indexing {len(passages)} passages.", file=sys.stderr)
        vectors = models.VectorParams(size=minilm.DIMENSIONS, distance=models.Distance.COSINE)
        self.client.create_collection(self.name, vectors, metadata=metadata)
        return True


@contextmanager
def open_collection(folder: str, name: str) -> Iterator[Collection]:
    try:
        client = QdrantClient(path=folder)
    except RuntimeError:
        raise SystemExit(f"Another chat is using {folder}. End it, or pass another --database.") from None
    with closing(client):
        yield Collection(client, name)
