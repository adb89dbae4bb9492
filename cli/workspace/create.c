/* `fx workspace create`. */
#include "cli/command.h"
#include "cli/handover.h"
#include "plans/workspace.h"

static const cli_option opt_prefix = {"prefix", 0, "DIR", "the folder to create it in",
                                      .required = true};
static const cli_option opt_template = {"template",
                                        0,
                                        "NAME",
                                        "the pipeline: %s",
                                        .choice_at = fx_template_name,
                                        .default_choice = "zstd"};

static void print_step(int *number, const char *what, const char *how)
{
    printf("  %d. %-34s%s\n", ++*number, what, how);
}

static void print_next_steps(const char *folder, const fx_pipeline *pipeline)
{
    int step = 0;
    cli_styled(stdout, CLI_GREEN, "Created");
    printf(" %s, with the pipeline %s. Next, in that folder:\n", cli_safe(folder),
           fx_pipeline_name(pipeline).text);
    print_step(&step, "Name your classes and sites in", "plan/plan.yaml, cols.yaml, data.yaml");
    if (fx_pipeline_encrypts(pipeline))
        print_step(&step, "Make the key for every site:", "fx key generate -o keys/model.key");
    print_step(&step, "Check the plan:", "fx plan validate");
    print_step(&step, "Pack the first model:", "fx model pack -i MODEL");
    print_step(&step, "Train with OpenFL, and export:", "fx model save -i best -o model.pt");
    if (pipeline->steps[0].stage->codec)
        puts(
            "OpenFL's Python needs the module fx_pipelines at every site: see 'man fx-workspace'.");
}

static fx_status run(cli_session *session, fx_error *err)
{
    const char *folder = cli_value(&session->args, &opt_prefix),
               *name = cli_value(&session->args, &opt_template);
    size_t template = 0;
    /* OpenFL's templates are named like torch_cnn_mnist or keras/mnist. */
    if (name && strpbrk(name, "_/"))
        return cli_hand_over(session->argv, fx_label_printf("the template '%s'", name).text, err);
    FX_TRY(cli_choice(&session->args, &opt_template, &template, err));
    if (!folder[0])
        return fx_fail(err, FX_ERR_USAGE, "--prefix is empty");

    fx_pipeline pipeline;
    name = name ? fx_template_name(template) : opt_template.default_choice;
    FX_TRY(fx_template_pipeline(&pipeline, name, &session->arena, err));
    FX_TRY(fx_workspace_create(folder, &pipeline, err));
    if (!cli_is_quiet())
        print_next_steps(folder, &pipeline);
    return FX_OK;
}

const cli_command cmd_workspace_create = {
    .group = "workspace",
    .verb = "create",
    .usage = "--prefix DIR [--template NAME]",
    .summary = "start a workspace for a pipeline",
    .description = "Writes plan/plan.yaml, cols.yaml, data.yaml and a .gitignore that covers keys. "
                   "It never replaces a file.",
    .examples = "fx workspace create --prefix study --template quantize\n",
    .options = (const cli_option *const[]){&opt_prefix, &opt_template, NULL},
    .run = run,
};
