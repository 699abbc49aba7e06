//! The prompt's commands, their abbreviations and their help.

use super::{Next, Prompt, refuse, say};
use crate::error::Error;
use crate::program::declarator::Spelling;
use crate::replay::Goal;
use crate::replay::moment::Live;
use crate::syntax::did_you_mean;

#[derive(Clone, Copy)]
enum Action {
    Move(Goal, bool),
    Do(for<'s, 'a> fn(&mut Prompt<'s, 'a>, &str, Live<'_>) -> Result<Next, Error>),
}

pub struct Command {
    pub name: &'static str,
    short: &'static str,
    operands: &'static str,
    help: &'static str,
    action: Action,
}

impl Command {
    fn needs_operand(&self) -> bool {
        let is_optional = self.operands.starts_with('[') && self.operands.ends_with(']');
        !self.operands.is_empty() && !is_optional
    }
}

macro_rules! commands {
    ($($name:literal $short:literal $operands:literal $help:literal => $action:expr;)*) => {
        pub const COMMANDS: &[Command] = &[
            $(Command { name: $name, short: $short, operands: $operands, help: $help, action: $action }),*
        ];
    };
}

use Action::{Do, Move};

commands! {
    "run" "r" "[ARGUMENTS] [< FILE]" "Start the program, or start it again" => Do(|prompt, rest, _| prompt.start(rest));
    "start" "" "[ARGUMENTS] [< FILE]" "The same, stopping in main" => Do(|prompt, rest, live| prompt.add_breakpoint("main", true, live).and_then(|_| prompt.start(rest)));
    "break" "b" "[PLACE] [if EXPR]" "Stop at FILE:LINE, LINE, FUNCTION or *ADDRESS" => Do(|prompt, rest, live| prompt.add_breakpoint(rest, false, live));
    "tbreak" "tb" "[PLACE] [if EXPR]" "The same, once" => Do(|prompt, rest, live| prompt.add_breakpoint(rest, true, live));
    "watch" "" "EXPR" "Stop when a value changes" => Do(|prompt, rest, live| prompt.add_watch(rest, live));
    "display" "" "[EXPR]" "Print at each stop" => Do(|prompt, rest, live| prompt.add_display(rest, live));
    "delete" "d" "[NUMBER...]" "Remove breakpoints, watches or displays" => Do(|prompt, rest, _| prompt.delete(rest));
    "undisplay" "" "[NUMBER...]" "Remove displays" => Do(|prompt, rest, _| prompt.undisplay(rest));
    "disable" "dis" "[NUMBER...]" "Turn breakpoints or watches off" => Do(|prompt, rest, _| prompt.enable(rest, false));
    "enable" "en" "[NUMBER...]" "Turn them on again" => Do(|prompt, rest, _| prompt.enable(rest, true));
    "condition" "" "NUMBER [EXPR]" "Give a breakpoint a condition, or none" => Do(|prompt, rest, _| prompt.set_condition(rest));
    "ignore" "" "NUMBER COUNT" "Pass over a breakpoint's next hits" => Do(|prompt, rest, _| prompt.ignore(rest));
    "continue" "c" "[N]" "Go on to the next breakpoint or watch" => Move(Goal::Continue, true);
    "step" "s" "[N]" "Go to the next line, into calls" => Move(Goal::Line { is_over_calls: false }, true);
    "next" "n" "[N]" "Go to the next line, over calls" => Move(Goal::Line { is_over_calls: true }, true);
    "stepi" "si" "[N]" "Go to the next instruction that has debug info" => Move(Goal::Instruction { is_over_calls: false }, true);
    "nexti" "ni" "[N]" "The same, over calls" => Move(Goal::Instruction { is_over_calls: true }, true);
    "finish" "fin" "" "Go on until the selected frame has returned, and show the value" => Move(Goal::Out, true);
    "until" "u" "[PLACE]" "Go to a later line, or to a place in this frame" => Do(|prompt, rest, live| prompt.advance(rest, true, live));
    "advance" "" "PLACE" "Go to a place, or until this frame returns" => Do(|prompt, rest, live| prompt.advance(rest, false, live));
    "reverse-continue" "rc" "[N]" "Go back to the last breakpoint or watch" => Move(Goal::Continue, false);
    "reverse-step" "rs" "[N]" "Go back a line, into calls" => Move(Goal::Line { is_over_calls: false }, false);
    "reverse-next" "rn" "[N]" "Go back a line, over calls" => Move(Goal::Line { is_over_calls: true }, false);
    "reverse-stepi" "rsi" "[N]" "Go back an instruction" => Move(Goal::Instruction { is_over_calls: false }, false);
    "reverse-finish" "" "" "Go back to the call of the selected frame" => Move(Goal::Out, false);
    "goto" "" "STEP" "Go to a step, past or future" => Do(|prompt, rest, live| prompt.go_to(count(rest, 0)?, live));
    "print" "p" "[/F] EXPR" "Show a value; $rax is a register, $1 an earlier value, and *p@3 an array" => Do(|prompt, rest, live| prompt.print(rest, live));
    "x" "" "[/NFU] EXPR" "Show N units (b, h, w, g) of memory in a format (x, d, u, o, t, c, s, i)" => Do(|prompt, rest, live| prompt.examine(rest, live));
    "ptype" "" "EXPR|TYPE" "Show a type with its members" => Do(|prompt, rest, live| prompt.show_type(rest, Spelling::Expanded, live));
    "whatis" "" "EXPR|TYPE" "Name a type" => Do(|prompt, rest, live| prompt.show_type(rest, Spelling::Tagged, live));
    "info" "i" "TOPIC" "Show locals, args, registers, breakpoints, frame, threads, line, scope or address" => Do(|prompt, rest, live| prompt.info(rest, live));
    "backtrace" "bt" "[full] [N]" "Show the frames, and with `full` their locals" => Do(|prompt, rest, live| prompt.backtrace(rest, live));
    "up" "" "[N]" "Select a caller's frame" => Do(|prompt, rest, live| prompt.select(prompt.depth.saturating_add(count(rest, 1)? as usize), live));
    "down" "" "[N]" "Select a callee's frame" => Do(|prompt, rest, live| prompt.select(prompt.depth.saturating_sub(count(rest, 1)? as usize), live));
    "frame" "f" "[N]" "Select a frame, and show it" => Do(|prompt, rest, live| prompt.select(count(rest, prompt.depth as u64)? as usize, live));
    "thread" "" "[NUMBER]" "Go to a thread's last step" => Do(|prompt, rest, live| prompt.go_to_thread(rest, live));
    "list" "l" "[PLACE]" "Show the source" => Do(|prompt, rest, live| prompt.list(rest, live));
    "disassemble" "disas" "[FUNCTION]" "Show the instructions" => Do(|prompt, rest, live| prompt.disassemble(rest, live));
    "explain" "" "EXPR" "Show the location in force, and narrate its evaluation" => Do(|prompt, rest, live| prompt.explain(rest, live));
    "history" "" "EXPR" "List its values so far, each with its step" => Do(|prompt, rest, live| prompt.list_values(rest, live));
    "expect" "" "EXPECTATION" "Judge a variable over its scope, as in `expect c = a < b`" => Do(|prompt, rest, live| prompt.expect(rest, live));
    "next-finding" "nf" "" "Go to the next value that is wrong" => Do(|prompt, _, live| prompt.next_finding(live));
    "salvage" "" "NAME" "Write the expression that would be right here" => Do(|prompt, rest, live| prompt.salvage(rest, live));
    "source" "" "FILE" "Read commands from a file" => Do(|prompt, rest, _| prompt.input.insert_file(rest.as_ref()).map(|()| Next::Ask));
    "set" "" "SETTING VALUE" "Accept gdb's settings for its own display, which change nothing here" => Do(|_, rest, _| set(rest));
    "help" "h" "" "Show this" => Do(|_, _, _| help());
    "quit" "q" "" "End the program, and leave" => Do(|_, _, _| Ok(Next::Quit));
}

pub fn count(text: &str, otherwise: u64) -> Result<u64, Error> {
    if text.is_empty() { Ok(otherwise) } else { text.parse().or_else(|_| refuse(format!("`{text}` is not a number"))) }
}

fn set(rest: &str) -> Result<Next, Error> {
    let harmless =
        ["pagination", "confirm", "height", "width", "print", "breakpoint", "debuginfod", "style", "verbose"];
    if harmless.contains(&rest.split_whitespace().next().unwrap_or_default()) {
        return Ok(Next::Ask);
    }
    refuse("dwcheck never changes the program, and has no such setting")
}

fn help() -> Result<Next, Error> {
    let line = |command: &Command| {
        let usage = format!("{} {}", command.name, command.operands);
        format!("{usage:<44}{:<7}{}", command.short, command.help)
    };
    say(COMMANDS.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// A line's command, and the rest of it.
fn split(line: &str) -> Result<(&'static Command, &str), Error> {
    let (word, rest) = line.split_at(line.find(|c: char| c.is_whitespace() || c == '/').unwrap_or(line.len()));
    let word = if word == "where" { "backtrace" } else { word };
    let exact = COMMANDS.iter().find(|command| !word.is_empty() && [command.name, command.short].contains(&word));
    let fitting: Vec<_> = COMMANDS.iter().filter(|command| command.name.starts_with(word)).collect();
    let names = |commands: &[&Command]| commands.iter().map(|command| command.name).collect::<Vec<_>>().join(", ");
    match (exact, &fitting[..]) {
        (Some(command), _) | (None, &[command]) => Ok((command, rest.trim())),
        (None, []) => {
            let hint = did_you_mean(word, COMMANDS.iter().map(|command| command.name));
            refuse(format!("there is no command `{word}`{hint}"))
        }
        (None, several) => refuse(format!("`{word}` could be any of {}", names(several))),
    }
}

/// What an empty line means after this one.
pub fn repeats(line: &str) -> &str {
    match split(line.trim()) {
        Ok((Command { name: "list", .. }, _)) => "list",
        Ok((Command { action: Move(..), .. } | Command { name: "up" | "down" | "until" | "next-finding", .. }, _)) => {
            line
        }
        _ => "",
    }
}

impl Prompt<'_, '_> {
    pub(super) fn execute(&mut self, line: &str, live: Live<'_>) -> Result<Next, Error> {
        if line.trim().is_empty() || line.trim().starts_with('#') {
            return Ok(Next::Ask);
        }
        match split(line.trim())? {
            (Command { name: "expect" | "next-finding" | "salvage", .. }, _) if self.needs_whole_run() => {
                self.finish_run_for(line, live)
            }
            (command, "") if command.needs_operand() => refuse(format!("usage: {} {}", command.name, command.operands)),
            (Command { action: Do(action), .. }, rest) => action(self, rest, live),
            (&Command { action: Move(goal, is_forward), .. }, rest) => {
                self.repeats = count(rest, 1)?.saturating_sub(1);
                self.move_towards(goal, is_forward, live)
            }
        }
    }
}
