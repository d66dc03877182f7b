from unittest import mock

from dgl_textssl.training.checkpoint import Checkpoint


def interrupted_after(epoch):
    """Within the block, training gets a KeyboardInterrupt once it has saved this epoch's checkpoint."""
    save = Checkpoint.save

    def interrupted(self, groups, state):
        save(self, groups, state)
        if len(state["history"]) == epoch:
            raise KeyboardInterrupt

    return mock.patch.object(Checkpoint, "save", interrupted)
