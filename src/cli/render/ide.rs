//! Run configurations for VS Code and PyCharm: one for each process, and one for all together.

use std::path::Path;

use serde_json::{Value, json};

use crate::text::shell_word;
use crate::{Plan, Process};

const ALL: &str = "all ranks";

/// A Python command, in the parts that an IDE asks for.
struct PythonCommand {
    interpreter: Option<String>,
    options: Vec<String>,
    is_module: bool,
    target: String,
    arguments: Vec<String>,
}

impl PythonCommand {
    fn of(process: &Process) -> Result<Self, String> {
        let mut words =
            process.argv.iter().map(|word| word.to_string_lossy().into_owned()).peekable();
        let interpreter = words.next_if(|word| is_interpreter(word));
        let mut options = Vec::new();
        while let Some(option) =
            words.next_if(|word| word.starts_with('-') && word != "-m" && word != "-c")
        {
            let takes_value = option == "-X" || option == "-W";
            options.push(option);
            if takes_value {
                options.extend(words.next());
            }
        }
        let is_module = words.next_if(|word| word == "-m").is_some();
        let target = words
            .next()
            .filter(|target| target != "-c" && (interpreter.is_some() || target.ends_with(".py")));
        let target = target
            .ok_or("a run configuration needs a Python command, such as: -- python3 main.py")?;
        let target = if is_module {
            target
        } else {
            process.cwd.join(target).to_string_lossy().into_owned()
        };
        // A bare `python3` leaves the choice to the IDE, which knows the project's interpreter.
        Ok(Self {
            interpreter: interpreter.filter(|path| path.contains('/')),
            options,
            is_module,
            target,
            arguments: words.collect(),
        })
    }
}

fn is_interpreter(word: &str) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("python") && !name.ends_with(".py")
}

fn vscode_configuration(process: &Process) -> Result<Value, String> {
    let python = PythonCommand::of(process)?;
    let set = process
        .env
        .iter()
        .map(|(name, value)| (name.clone(), Value::from(value.to_string_lossy())));
    let env: serde_json::Map<_, _> =
        process.unset.iter().map(|name| (name.clone(), Value::Null)).chain(set).collect();
    let mut configuration = json!({
        "name": process.name, "type": "debugpy", "request": "launch", "console": "integratedTerminal",
        "args": python.arguments, "pythonArgs": python.options, "cwd": process.cwd.to_string_lossy(), "env": env,
    });
    configuration[if python.is_module { "module" } else { "program" }] = python.target.into();
    if let Some(interpreter) = python.interpreter {
        configuration["python"] = process.cwd.join(interpreter).to_string_lossy().into();
    }
    Ok(configuration)
}

/// The text of `launch.json`.
pub(in crate::cli) fn vscode(plan: &Plan) -> Result<String, String> {
    let configurations: Vec<Value> =
        plan.processes.iter().map(vscode_configuration).collect::<Result<_, String>>()?;
    let names: Vec<&str> = plan.processes.iter().map(|process| process.name.as_str()).collect();
    let all = json!({"name": ALL, "configurations": names, "stopAll": true});
    Ok(format!(
        "{:#}\n",
        json!({"version": "0.2.0", "configurations": configurations, "compounds": [all]})
    ))
}

/// The value of an XML attribute. XML has no way to write most control characters.
fn attribute(text: &str) -> String {
    text.chars()
        .map(|character| match character {
            '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => format!("&#{};", character as u32),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.to_string(),
            _ => character.to_string(),
        })
        .collect()
}

fn element(indent: &str, tag: &str, name: &str, value: &str) -> String {
    format!("{indent}<{tag} name=\"{}\" value=\"{}\" />\n", attribute(name), attribute(value))
}

/// The name and text of one run configuration's file.
fn run_file(name: &str, kind: &str, body: String) -> (String, String) {
    let text = format!(
        r#"<component name="ProjectRunConfigurationManager">
  <configuration default="false" name="{name}" {kind}>
{body}    <method v="2" />
  </configuration>
</component>
"#
    );
    (format!("{}.run.xml", name.replace(' ', "_")), text)
}

/// PyCharm splits parameters at spaces, and knows only double quotes.
fn parameters(words: &[String]) -> String {
    words.iter().map(|text| parameter(text)).collect::<Vec<_>>().join(" ")
}

fn parameter(text: &str) -> String {
    let is_plain = shell_word(text) == text;
    if is_plain { text.to_owned() } else { format!("\"{}\"", text.replace('"', "\\\"")) }
}

/// The name and text of each file for the project's `.run` folder.
pub(in crate::cli) fn pycharm(plan: &Plan) -> Result<Vec<(String, String)>, String> {
    let mut files = Vec::new();
    for process in &plan.processes {
        let python = PythonCommand::of(process)?;
        let options = [
            ("SDK_HOME", python.interpreter.clone().unwrap_or_default()),
            ("IS_MODULE_SDK", python.interpreter.is_none().to_string()),
            ("INTERPRETER_OPTIONS", parameters(&python.options)),
            ("PARENT_ENVS", true.to_string()),
            ("WORKING_DIRECTORY", process.cwd.to_string_lossy().into_owned()),
            ("SCRIPT_NAME", python.target),
            ("MODULE_MODE", python.is_module.to_string()),
            ("PARAMETERS", parameters(&python.arguments)),
        ];
        let options: String =
            options.iter().map(|(name, value)| element("    ", "option", name, value)).collect();
        let envs: String = process
            .env
            .iter()
            .map(|(name, value)| element("      ", "env", name, &value.to_string_lossy()))
            .collect();
        files.push(run_file(
            &process.name,
            "type=\"PythonConfigurationType\" factoryName=\"Python\"",
            format!("{options}    <envs>\n{envs}    </envs>\n"),
        ));
    }
    let members = plan.processes.iter().map(|process| {
        format!("    <toRun name=\"{}\" type=\"PythonConfigurationType\" />\n", process.name)
    });
    files.push(run_file(ALL, "type=\"CompoundRunConfigurationType\"", members.collect()));
    Ok(files)
}
