//! A flag for each option of the GEMM factory.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::gemm::ProblemFactory;

const HEADING: &str = "GEMM factory";

pub(super) struct FactoryFlags(pub ProblemFactory);

/// Leaves a factory's flag out of a command's help, where dozens of them would bury the others.
pub(super) fn hide(flag: Arg) -> Arg {
    if flag.get_help_heading() == Some(HEADING) {
        flag.hide(true).hide_short_help(false)
    } else {
        flag
    }
}

impl Args for FactoryFlags {
    fn augment_args(command: Command) -> Command {
        command.args(ProblemFactory::options().map(|(name, help, is_switch)| {
            let flag = Arg::new(name).long(name).action(ArgAction::Append);
            let flag = flag.help(help).help_heading(HEADING);
            // They would bury the other flags under `-h`.
            let flag = flag.hide_short_help(name != "problem-size");
            match is_switch {
                true => flag.value_name("BOOL").num_args(0..=1).default_missing_value("True"),
                false => flag.value_name("VALUE").allow_hyphen_values(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for FactoryFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut flags = Self(ProblemFactory::new());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for (name, ..) in ProblemFactory::options() {
            for value in matches.get_many::<String>(name).into_iter().flatten() {
                let set = std::mem::take(&mut self.0).with(name, value);
                self.0 = set.map_err(|cause| {
                    Error::raw(ErrorKind::ValueValidation, format!("--{cause}"))
                })?;
            }
        }
        Ok(())
    }
}
