description: Write Python that makes hidden tests pass
dataset_name: bigcode/humanevalpack:python
dataset_split: test
prompt: |
  Write this in Python, and save it as solution.py. It will be tested.

  {{ prompt | instruction }}
enabled_toolsets: [terminal, file]
max_reward: 1
rewards:
  - name: tests
    # A solution that exits when it is imported has passed nothing.
    command: python3 -I check.py | tail -n 1 | grep -qx 'all tests ran'
    timeout: 60
    files:
      tests.py: "{{ test | test_code | tests }}"
      check.py: |
        import runpy, sys, unittest
        sys.path.append(".")
        source, ran = open("tests.py").read(), set()
        names = runpy.run_path("solution.py", run_name="solution") | {"__name__": "__main__"}
        unittest.main = lambda *args, **kwargs: None

        def note(frame, event, value):
            if frame.f_code.co_filename == "tests.py":
                ran.add(frame.f_lineno)
                return note

        sys.settrace(note)
        exec(compile(source, "tests.py", "exec"), names)
        for name, test in list(names.items()):
            if isinstance(test, type) and issubclass(test, unittest.TestCase):
                unittest.defaultTestLoader.loadTestsFromTestCase(test).debug()
            elif name.startswith("test") and f"def {name}()" in source:
                test()
        # Tests that are only defined prove nothing.
        assert any("assert" in line for nth, line in enumerate(source.splitlines(), 1) if nth in ran)
        print("\nall tests ran")
  - { name: wrote, file: solution.py, weight: 0.1 }
train: { max_tokens: 1024, group_size: 4 }
