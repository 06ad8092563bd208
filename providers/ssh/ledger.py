"""What a machine remembers of its set-up, so that no finished command runs on it twice."""

from shlex import quote
from urllib.parse import quote as escape


class Ledger:
    """Shell fragments over a directory with one file for each finished step.

    The directory is named after the instance, because homes can be shared or baked into images.
    """

    def __init__(self, instance: str) -> None:
        self._directory = f'"$HOME"/.tidegate-setup/{quote(escape(instance, safe=""))}'

    def open(self, recipe: str) -> str:
        """Forget whatever was done for another recipe."""
        file = f"{self._directory}/recipe"
        start_over = f"{self.forget('*')}; mkdir -p {self._directory} && echo {recipe} > {file}"
        return f'[ "$(cat {file} 2>/dev/null)" = {recipe} ] || {{ {start_over}; }} || true'

    def forget(self, steps: str) -> str:
        """`steps` is a glob."""
        return f"rm -f {self._directory}/{steps}.done"

    def has(self, step: str) -> str:
        return f"[ -e {self._directory}/{step}.done ]"

    def record(self, step: str) -> str:
        return f"{{ touch {self._directory}/{step}.done || true; }}"

    def alone(self, script: str) -> str:
        """Wait for a command that a killed daemon left running. What the script starts holds no lock."""
        lock = f"{self._directory}/lock"
        return f"{{ touch {lock} && exec 9>>{lock} && flock 9; }} 2>/dev/null; {{ {script}; }} 9>&-"

    def once(self, step: str, script: str) -> str:
        skip = f"if {self.has(step)}; then echo '(done before)'; exit 0; fi"
        return self.alone(f"{skip}; {script} && {self.record(step)}")
