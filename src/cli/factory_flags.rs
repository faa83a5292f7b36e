//! A flag for each option of the GEMM factory.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};

use crate::gemm::ProblemFactory;
use crate::gemm::factory::options::{Kind, OPTIONS};

pub(super) struct FactoryFlags(pub ProblemFactory);

impl Args for FactoryFlags {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.iter().map(|option| {
            let flag = Arg::new(option.name).long(option.name).action(ArgAction::Append);
            let flag = flag.help(option.help).help_heading("GEMM factory");
            // They would bury the other flags under `-h`.
            let flag = flag.hide_short_help(option.name != "problem-size");
            match option.kind {
                Kind::Switch => {
                    flag.value_name("BOOL").num_args(0..=1).default_missing_value("True")
                }
                _ => flag.value_name("VALUE").allow_hyphen_values(true),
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
        for option in OPTIONS {
            for value in matches.get_many::<String>(option.name).into_iter().flatten() {
                let set = self.0.set(option.name, value);
                set.map_err(|cause| Error::raw(ErrorKind::ValueValidation, format!("--{cause}")))?;
            }
        }
        Ok(())
    }
}
