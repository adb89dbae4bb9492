/* `fx workspace create`. */
#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "cli/session/handover.h"
#include "pipelines/stages/masked.h"
#include "plans/release.h"
#include "plans/workspace.h"

static const cli_option opt_prefix = {"prefix", 0, "DIR", "the folder to create it in",
                                      .required = true};
static const cli_option opt_template = {"template",
                                        0,
                                        "NAME",
                                        "a SPEC, or one of: %s",
                                        .choice_at = fx_template_name,
                                        .default_choice = "zstd"};

static void print_step(int *number, const char *what, const char *how)
{
    printf("  %d. %-34s%s\n", ++*number, what, how);
}

static void print_command(int *number, const char *what, const char *command, const char *operand)
{
    fx_line line = {""};
    fx_line_add(&line, "", "%s %s%s", fx_program(), command, cli_safe(operand));
    print_step(number, what, line.text);
}

static fx_status print_next_steps(const char *folder, const fx_pipeline *pipeline,
                                  fx_release release, fx_release_origin origin, fx_arena *arena,
                                  fx_error *err)
{
    const fx_value *key_file = fx_pipeline_value(pipeline, "key_file");
    fx_label recorded;
    int step = 0;
    FX_TRY(fx_requirements_read(&recorded, folder, arena, err));
    cli_styled(stdout, CLI_GREEN, "Created");
    printf(" %s, with the pipeline %s, for OpenFL 1.%d (%s).\nNext, in that folder:\n",
           cli_safe(folder), fx_pipeline_name(pipeline).text, release,
           origin == FX_RELEASE_GUESSED ? "the latest; see --openfl"
                                        : fx_release_origin_text(origin));
    if (!recorded.text[0])
        print_step(
            &step, "Add to your " FX_REQUIREMENTS ":",
            fx_label_printf("openfl==%s and numpy<2.4", fx_requirements_version(release).text)
                .text);
    print_step(&step, "Name your classes and sites in", "plan/plan.yaml, cols.yaml, data.yaml");
    if (key_file)
        print_command(&step, "Make the key for every site:", "key generate -o ",
                      key_file->texts[0]);
    if (fx_pipeline_masks(pipeline)) {
        print_command(&step, "At each site, make its own key:", "key generate --pair -o ",
                      fx_masked_text(pipeline, FX_MASKED_KEY_FILE));
        print_step(&step, "List all sites' .pub files in",
                   cli_safe(fx_masked_text(pipeline, FX_MASKED_ROSTER)));
    }
    print_command(&step, "Check the plan:", "plan validate", "");
    print_command(&step, "Pack the first model:", "model pack -i ", "MODEL");
    print_command(&step, "Train with OpenFL, and export:", "model save -i best -o ", "model.pt");
    if (pipeline->steps[0].stage->codec)
        puts(
            "OpenFL's Python needs the module fx_pipelines at every site: see 'man fx-workspace'.");
    return FX_OK;
}

static bool is_spec(const char *text)
{
    return strpbrk(text, ":+") || fx_stage_find(text);
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *folder = cli_value(&session->args, &opt_prefix),
               *name = cli_value(&session->args, &opt_template);
    if (name && !is_spec(name)) {
        size_t index = 0;
        fx_status st = cli_choice(&session->args, &opt_template, &index, err);
        if (st != FX_OK && cli_template_belongs_to_openfl(name))
            return cli_hand_over(
                session->argv,
                fx_label_printf("a template that fx lacks, such as '%s',", name).text, NULL, err);
        FX_TRY(st);
        name = fx_template_name(index);
    }
    if (!folder[0])
        return fx_fail(err, FX_ERR_USAGE, "--prefix is empty");

    fx_template template;
    fx_release release;
    fx_release_origin origin;
    FX_TRY(fx_template_parse(&template, name ? name : opt_template.default_choice, &session->arena,
                             err));
    FX_TRY(cli_release(session, &opt_openfl, &release, err));
    FX_TRY(fx_release_find(&release, &origin, folder, &session->arena, err));
    FX_TRY(fx_workspace_create(folder, &template, release, &session->arena, err));
    return cli_is_quiet() ? FX_OK
                          : print_next_steps(folder, &template.pipeline, release, origin,
                                             &session->arena, err);
}

const cli_command cmd_workspace_create = {
    .group = "workspace",
    .verb = "create",
    .usage = "--prefix DIR [--template NAME] [--openfl VERSION]",
    .summary = "start a workspace for a pipeline",
    .description = "Writes plan/plan.yaml, cols.yaml, data.yaml, requirements.txt and a .gitignore "
                   "that covers keys. requirements.txt records the release of OpenFL: by default "
                   "the installed one, or else the latest. It never replaces a file.",
    .examples = "fx workspace create --prefix study --template federation\n"
                "fx workspace create --prefix study --template quantize:bits=4\n",
    .options = (const cli_option *const[]){&opt_prefix, &opt_template, &opt_openfl, NULL},
    .run = run,
};
