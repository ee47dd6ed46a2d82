# What `meson install` puts beside the program and its modules.
share = get_option('datadir')

foreach output, how : {
  'lockstep.1': [['manual', 'man'], get_option('mandir') / 'man1'],
  'lockstep': [['completion', 'bash'], share / 'bash-completion/completions'],
  '_lockstep': [['completion', 'zsh'], share / 'zsh/site-functions'],
  'lockstep.fish': [['completion', 'fish'], share / 'fish/vendor_completions.d'],
}
  custom_target(how[0][1], output: output, command: [lockstep_program, how[0]], capture: true,
    install: true, install_dir: how[1])
endforeach

install_data('../configs/systemd/lockstep-coordinator.service',
  '../configs/systemd/lockstep-serve@.service', '../configs/systemd/lockstep-worker@.service',
  install_dir: 'lib/systemd/system')
install_data('../configs/systemd/lockstep.sysusers', rename: 'lockstep.conf',
  install_dir: 'lib/sysusers.d')
install_data('../configs/systemd/lockstep.tmpfiles', rename: 'lockstep.conf',
  install_dir: 'lib/tmpfiles.d')

# A wheel's data folder is the environment itself, and not its share/.
install_data('../scripts/paddle_export.py', '../scripts/paddle_schedule.py',
  '../scripts/paddlerec_dygraph.py', '../scripts/paddlerec_export.py', '../scripts/paddlerec_rows.py',
  install_dir: share / (get_option('wheel') ? 'share/lockstep' : 'lockstep'), install_tag: 'wheel')

manual = share / 'doc/lockstep'
install_data('../README.md', '../CHANGELOG.md', '../LICENSE', install_dir: manual)
install_data('../configs/adult.pbtxt', '../configs/kubernetes/serve.yaml',
  '../configs/kubernetes/train.yaml', '../configs/slurm/train.sbatch', '../configs/Containerfile',
  install_dir: manual / 'configs')
install_subdir('../docs', install_dir: manual)
install_subdir('../examples', install_dir: manual)
install_subdir('../proto', install_dir: manual, exclude_files: 'meson.build')
