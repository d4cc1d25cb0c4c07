"""What a user is told when something is not installed, or not where it should be."""

import os
import shutil

from harness import EXAMPLES, ROOT, ExampleTest

DEMO = EXAMPLES / "demo"


class WrongLibrary(ExampleTest):
    def test_a_wrong_path_is_explained(self):
        absent = str(self.folder / "absent.so")
        self.assert_refused("absent.so.*No such file.*set VKFERRY_LIBRARY", DEMO, VKFERRY_LIBRARY=absent)
        self.assert_refused("absent.so.*not a file: give the path", ROOT / "scripts/demo", VKFERRY_LIBRARY=absent)

    def test_another_library_is_explained(self):
        self.assert_refused("is not vkferry.*set VKFERRY_LIBRARY", DEMO, VKFERRY_LIBRARY="libm.so.6")

    def test_an_old_library_is_explained(self):
        old = str(EXAMPLES / "libold_vkferry.so")
        for mode in [{}, {"SHORT_TABLE": "1"}]:
            self.assert_refused("older than this program's vkferry.h.*update it", DEMO, VKFERRY_LIBRARY=old, **mode)


class BareMachine(ExampleTest):
    """PATH holds everything that the demo needs except cargo, glslang and apt."""

    def setUp(self):
        super().setUp()
        self.tools = self.folder / "bin"
        self.tools.mkdir()
        for tool in "bash env dirname readlink realpath sed sort ln cc make cmake".split():
            (self.tools / tool).symlink_to(shutil.which(tool))
        self.bare = {"PATH": str(self.tools), "CARGO_HOME": str(self.folder), "CC": shutil.which("cc")}

    def add_script(self, name, text):
        (self.tools / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.tools / name).chmod(0o755)

    def set_up_with_apt(self, install, status):
        self.add_script("sudo", 'exec "$@"')
        self.add_script("apt-get", f'case "$*" in *install*" glslang-tools") {install};; esac')
        return self.run_program(ROOT / "scripts/setup", "demo", status=status, **self.bare).stderr

    def test_a_missing_cargo_is_explained(self):
        cause = "cargo 1.* not found: install Rust"
        self.assert_refused(cause, ROOT / "scripts/demo", VKFERRY_LIBRARY="", **self.bare)

    def test_without_apt_what_is_missing_is_named(self):
        self.assert_refused("missing: glslang. Install that", ROOT / "scripts/demo", **self.bare)

    def test_with_apt_it_is_announced_and_installed_once(self):
        install = f"ln -s '{os.path.realpath(shutil.which('true'))}' '{self.tools}/glslangValidator'"
        self.assertIn("Installing with apt: glslang-tools", self.set_up_with_apt(install, 0))
        self.assertEqual(self.set_up_with_apt("exit 100", 0), "")

    def test_an_install_that_does_not_help_is_reported(self):
        self.assertIn("apt failed", self.set_up_with_apt("exit 100", 1))
        self.assertIn("still missing after apt's install: glslang", self.set_up_with_apt("exit 0", 1))
