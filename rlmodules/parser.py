from lightning.pytorch.cli import LightningArgumentParser


class Parser(LightningArgumentParser):
    pass
