"""Two epochs of a torch DataLoader. Arguments: a directory, and how to start the workers."""

import sys

import torch.utils.data

import keelfs

SAMPLES, SIZE = 32, 40_000


def sample(index):
    return index.to_bytes(2) * (SIZE // 2)


class Samples(torch.utils.data.Dataset):
    """Reads each sample three ways: by a client, a path and a handle that the parent has used."""

    def __init__(self, client, root):
        self.client = client
        self.root = root
        self.path = keelfs.Path(root, client=client)
        self.packed = client.open(f"{root}/packed", "rb")

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.packed.seek(index * SIZE)
        data = self.packed.read(SIZE)
        assert data == self.client.read_bytes(f"{self.root}/{index}") == sample(index)
        assert data == (self.path / str(index)).read_bytes()
        return int.from_bytes(data[:2])


if __name__ == "__main__":
    root, method = sys.argv[1:]
    client = keelfs.Client()
    files = {f"{root}/{index}": sample(index) for index in range(SAMPLES)}
    client.write_many(files | {f"{root}/packed": b"".join(files.values())})
    dataset = Samples(client, root)
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=4,
        num_workers=2,
        multiprocessing_context=method,
        persistent_workers=method == "spawn",  # each start imports torch again
    )
    for _ in range(2):
        assert dataset[7] == 7
        print(*torch.cat(list(loader)).tolist())
