# The wheel: the Python package, with the program inside it. pyproject.toml turns this on.
python.install_sources('lockstep/__init__.py', 'lockstep/__main__.py', 'lockstep/_arguments.py',
  'lockstep/_data.py', 'lockstep/_errors.py', 'lockstep/_importing.py',
  'lockstep/_model.py', 'lockstep/_program.py',
  'lockstep/_progress.py', 'lockstep/_tether.py', 'lockstep/_training.py', 'lockstep/py.typed',
  subdir: 'lockstep', install_tag: 'wheel')
torch_sources = []
foreach name : ['__init__', 'arithmetic', 'conversion', 'export', 'graph', 'indexing', 'known',
                'layers', 'layout', 'patterns', 'reductions', 'registry', 'tracing', 'trial',
                'values']
  torch_sources += 'lockstep/_torch' / name + '.py'
endforeach
python.install_sources(torch_sources, subdir: 'lockstep/_torch', install_tag: 'wheel')

custom_target('program', output: 'program',
  command: [files('../scripts/gather_program.sh'), '@OUTPUT@', lockstep_program, modules,
            '--licenses', module_licenses],
  install: true, install_dir: python.get_install_dir() / 'lockstep', install_tag: 'wheel')
