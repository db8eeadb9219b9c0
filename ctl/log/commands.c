/* The commands that read the log and set alerts. */
#include "ctl/log/commands.h"
#include "ctl/cli/command_groups.h"
#include "ctl/log/filter.h"

static const struct flag show_flags[] = {
    {.name = "follow", .letter = 'f', .help = "keep printing new records, across rotation"},
    {.name = "after", .value = "SEQ", .help = "start after the record with this number"},
    {.name = "limit", .value = "N", .help = "only the last N that match; with --after, the first"},
    {.name = "blocked", .help = "only what was blocked, or would have been"},
    {.name = "event", .value = "EVENTS", .help = "only these, such as request,close"},
    {.name = "quiet", .letter = 'q', .help = "print no headings"},
    {.name = "csv", .help = "print CSV"},
    {0},
};

static const struct flag summary_flags[] = {
    {.name = "limit", .value = "N", .help = "only the N busiest hosts"},
    {.name = "blocked", .help = "only what was blocked, or would have been"},
    {.name = "packages", .help = "list the packages that were downloaded, refused or withheld"},
    {.name = "markdown", .help = "print a Markdown table, as for the summary of a CI job"},
    {.name = "csv", .help = "print CSV"},
    {0},
};

static const struct flag runs_flags[] = {
    {.name = "limit", .value = "N", .help = "only the last N runs"},
    {.name = "since", .value = "WHEN", .help = "started from this long ago (1h), or this UTC time"},
    {.name = "until", .value = "WHEN", .help = "up to then"},
    {0},
};

static const struct flag har_flags[] = {
    {.name = "blocked", .help = "only what was blocked, or would have been"},
    {0},
};

static const struct flag verify_flags[] = {
    {.name = "head", .value = "HASH", .help = "an earlier head, which must still be in the chain"},
    {0},
};

static const struct flag suggest_flags[] = {
    {.name = "paths", .help = "allow only the very paths that were seen"},
    {.name = "widen", .help = "where no rule admits just what was seen, write a wider one"},
    {.name = "project", .help = "print a project file, for `run --file`, instead of a policy"},
    {.name = "no-presets", .help = "write a rule for each host, even where a preset fits"},
    {0},
};

static const struct flag capture_flags[] = {
    {.name = "host", .value = "PATTERN", .help = "only requests to these hosts", .repeats = true},
    {.name = "body-bytes", .value = "SIZE", .help = "of each body; 256KiB if not given"},
    {0},
};

static const struct flag alert_flags[] = {
    {.name = "webhook", .value = "URL", .help = "also post it there, as JSON that Slack accepts"},
    {.name = "syslog", .help = "also send it to syslog"},
    {.name = "count", .value = "N", .help = "denials: how many make a burst; 20 if not given"},
    {.name = "bytes", .value = "SIZE", .help = "volume: this much in both directions"},
    {.name = "upload", .value = "SIZE", .help = "volume: this much sent"},
    {.name = "download", .value = "SIZE", .help = "volume: this much received"},
    {.name = "within",
     .value = "DURATION",
     .help = "1m for denials and 1h for volume, if not given"},
    {0},
};

const struct command log_commands[] = {
    {
        .name = "log",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "Show the audit log",
        .details = "Shows every sandbox, or the one named and those that extend it. It needs no "
                   "daemon. With --json it prints the records as they are stored, one a line.",
        .examples = "egressctl log --blocked --since 1h\n"
                    "egressctl log -f --limit 20\n"
                    "egressctl log --host '*.example.com' --csv",
        .flags = {show_flags, filter_flags},
        .run = log_command_show,
    },
    {
        .name = "log summary",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "Add up the log by host",
        .details = "Counts each request, and each connection that carried none.",
        .examples = "egressctl log summary --since 1d\n"
                    "egressctl log summary --packages\n"
                    "egressctl log summary --markdown >> \"$GITHUB_STEP_SUMMARY\"",
        .flags = {summary_flags, filter_flags},
        .run = log_command_summary,
    },
    {
        .name = "log runs",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "List the runs, with their commands, exit statuses, usage and blocks",
        .details = "`egressctl log RUN` then shows what one of them did, and which program did it.",
        .examples = "egressctl log runs --since 1d",
        .flags = {runs_flags},
        .run = log_command_runs,
    },
    {
        .name = "log show",
        .operands = "SEQ",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Show one record in full, with its captured heads and bodies",
        .details = "SEQ is the record's `seq`. `egressctl log` prints it after a # for the records "
                   "that name a program or a capture.",
        .examples = "egressctl log show 1",
        .run = log_command_record,
    },
    {
        .name = "log har",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "Print the captured requests as HAR 1.2",
        .details =
            "Browsers' developer tools and mitmproxy open the file. It holds bodies, cookies "
            "and whatever else the sandbox sent, so keep it private.",
        .examples = "egressctl log har --since 1h > traffic.har",
        .flags = {har_flags, filter_flags},
        .run = log_command_har,
    },
    {
        .name = "log verify",
        .summary = "Check that no record was edited, removed or reordered",
        .details = "Each record holds the hash of the one before, and of its capture. That alone "
                   "cannot show that the "
                   "end was cut off, or that someone who can write the files rewrote them all. "
                   "For that, keep the head that this prints somewhere else, and give it to --head "
                   "later. Nothing shows that a record was true when it was written.",
        .examples = "egressctl log verify",
        .flags = {verify_flags},
        .run = log_command_verify,
    },
    {
        .name = "log suggest",
        .operands = "[SANDBOX]",
        .max_operands = 1,
        .summary = "Print a narrow policy that admits the traffic in the log",
        .details = "Each host gets the ports and methods that were let through, or a preset if one "
                   "fits. What was blocked is left out, and listed on standard error. Read the "
                   "policy before you import it: a sandbox chose these hosts.",
        .examples = "egressctl log suggest --since 1h > policy.json\n"
                    "egressctl log suggest --project > egress.json",
        .flags = {suggest_flags, filter_flags},
        .run = log_command_suggest,
    },
    {
        .name = "log replay",
        .operands = "POLICY_FILE [SANDBOX]",
        .min_operands = 1,
        .max_operands = 2,
        .summary = "List the verdicts in the log that another policy would change",
        .details = "Exits with 1 if there are any. Nothing is sent, and no policy is changed. With "
                   "a sandbox named, the sandboxes that it extends have their say too.",
        .examples = "egressctl log replay policy.json --since 7d",
        .flags = {filter_flags},
        .run = log_command_replay,
    },
    {
        .name = "capture",
        .operands = "[on|off]",
        .max_operands = 1,
        .summary = "Keep the heads and bodies of requests, for `log show` and `log har`",
        .details = "It is off by default, and covers the sandboxes that extend this one and their "
                   "runs. A capture holds what the sandbox sent and was given, with placeholders "
                   "and never a secret's value. Tunnels, and requests that a rule blocks at their "
                   "head, are not captured. Captures are kept for 7 days and up to 256 MiB, unless "
                   "the daemon's settings say otherwise.",
        .examples = "egressctl capture on --host api.example.com --body-bytes 1MB\n"
                    "egressctl capture off",
        .flags = {capture_flags},
        .run = capture_command,
    },
    {
        .name = "alert add",
        .operands = "KIND",
        .min_operands = 1,
        .max_operands = 1,
        .summary = "Be told of a new host, denials, volume, a budget or an approval",
        .details = "The kinds:\n\n"
                   "  new-host   a host that has not been seen before\n"
                   "  denials    a burst of denials in one sandbox\n"
                   "  volume     more bytes than a threshold\n"
                   "  budget     a limit at 80% and at 100%\n"
                   "  approval   a request that waits for a person\n\n"
                   "Every alert goes to the log. It watches all sandboxes, or with -s that one and "
                   "those that extend it.",
        .examples = "egressctl alert add new-host --webhook https://chat.example.com/hooks/T0KEN\n"
                    "egressctl alert add denials --count 10 --within 30s --syslog\n"
                    "egressctl alert add volume --upload 50MB",
        .flags = {alert_flags},
        .run = alert_command_add,
    },
    {
        .name = "alert ls",
        .summary = "List the alerts",
        .examples = "egressctl alert ls",
        .run = alert_command_list,
    },
    {
        .name = "alert remove",
        .operands = "ID...",
        .min_operands = 1,
        .max_operands = OPERANDS_ANY,
        .summary = "Remove alerts",
        .examples = "egressctl alert remove 2",
        .run = alert_command_remove,
    },
    {0},
};
