"""A stepped node that has a config file, so that it can be reloaded."""

from concurrent.futures import ThreadPoolExecutor

from mmga.scp.node import Node
from support.backfill import write_config
from support.node import Rig, warm_processes
from support.node_toy import ToyAnalyser


class FiledRig(Rig):
    """:meth:`configure` writes the file, which the node reads only at a start or a reload."""

    @property
    def path(self):
        return self.data_dir.with_name("mmga.toml")

    def configure(self, **tables):
        self.settings = write_config(self.path.parent, self.destinations, **tables)
        return self.settings

    def start(self, analyser=ToyAnalyser, **tables):
        self.close()
        parts = {"analyser": analyser, "clock": self.clock, "processes": warm_processes(), "config_path": self.path}
        self.node = Node(self.configure(**tables), **parts)
        return self

    def beside(self, command, *arguments, **options):
        """Give what a command returns that waits for the node."""
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(command, *arguments, **options)
            self.step_until(answer.done)
            return answer.result()
