/* `fx workspace create`. */
#include "cli/command.h"
#include "cli/handover.h"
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

static void print_next_steps(const char *folder, const fx_pipeline *pipeline)
{
    const fx_value *key_file = fx_pipeline_value(pipeline, "key_file");
    int step = 0;
    cli_styled(stdout, CLI_GREEN, "Created");
    printf(" %s, with the pipeline %s. Next, in that folder:\n", cli_safe(folder),
           fx_pipeline_name(pipeline).text);
    print_step(&step, "Name your classes and sites in", "plan/plan.yaml, cols.yaml, data.yaml");
    if (key_file) {
        fx_line command = {""};
        fx_line_add(&command, "", "fx key generate -o %s", cli_safe(key_file->texts[0]));
        print_step(&step, "Make the key for every site:", command.text);
    }
    print_step(&step, "Check the plan:", "fx plan validate");
    print_step(&step, "Pack the first model:", "fx model pack -i MODEL");
    print_step(&step, "Train with OpenFL, and export:", "fx model save -i best -o model.pt");
    if (pipeline->steps[0].stage->codec)
        puts(
            "OpenFL's Python needs the module fx_pipelines at every site: see 'man fx-workspace'.");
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
        /* OpenFL's templates are named like torch_cnn_mnist or keras/mnist. */
        if (strpbrk(name, "_/"))
            return cli_hand_over(session->argv, fx_label_printf("the template '%s'", name).text,
                                 NULL, err);
        size_t index = 0;
        FX_TRY(cli_choice(&session->args, &opt_template, &index, err));
        name = fx_template_name(index);
    }
    if (!folder[0])
        return fx_fail(err, FX_ERR_USAGE, "--prefix is empty");

    fx_template template;
    FX_TRY(fx_template_parse(&template, name ? name : opt_template.default_choice, &session->arena,
                             err));
    FX_TRY(fx_workspace_create(folder, &template, err));
    if (!cli_is_quiet())
        print_next_steps(folder, &template.pipeline);
    return FX_OK;
}

const cli_command cmd_workspace_create = {
    .group = "workspace",
    .verb = "create",
    .usage = "--prefix DIR [--template NAME]",
    .summary = "start a workspace for a pipeline",
    .description = "Writes plan/plan.yaml, cols.yaml, data.yaml, requirements.txt and a .gitignore "
                   "that covers keys. It never replaces a file.",
    .examples = "fx workspace create --prefix study --template federation\n"
                "fx workspace create --prefix study --template quantize:bits=4\n",
    .options = (const cli_option *const[]){&opt_prefix, &opt_template, NULL},
    .run = run,
};
