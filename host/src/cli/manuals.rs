//! The man pages and shell completions of a release archive.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

pub fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    let places = [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ];
    for (shell, folder) in places {
        fs::create_dir_all(share.join(folder))?;
        clap_complete::generate_to(shell, &mut command.clone(), "mqferry", share.join(folder))?;
    }
    command = command.disable_help_subcommand(true);
    fs::create_dir_all(share.join("man/man1"))?;
    Ok(clap_mangen::generate_to(command, share.join("man/man1"))?)
}
