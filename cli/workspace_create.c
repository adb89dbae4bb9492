/* `fx workspace create`. */
#include "cli/command.h"
#include "cli/handover.h"
#include "core/base/path.h"
#include "plans/workspace.h"

enum { DEFAULT_TEMPLATE = 1 }; /* zstd */

static const cli_option opt_prefix = {"prefix", 0, "DIR", "the folder to create it in",
                                      .required = true};
static const cli_option opt_template = {"template", 0, "NAME",
                                        "the pipeline: none, zstd (default), quantize, encrypted, "
                                        "chain, kc, stc, skc, eden or random-shift",
                                        .choices = FX_TEMPLATE_NAMES};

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
    size_t template = DEFAULT_TEMPLATE;
    /* OpenFL's templates are named like torch_cnn_mnist or keras/mnist. */
    if (name && strpbrk(name, "_/"))
        return cli_hand_over(session->argv, fx_label_printf("the template '%s'", name).text, err);
    FX_TRY(cli_choice(&session->args, &opt_template, &template, err));
    if (!folder[0])
        return fx_fail(err, FX_ERR_USAGE, "--prefix is empty");
    FX_TRY(fx_workspace_create(folder, template, err));
    if (cli_is_quiet())
        return FX_OK;

    const char *path = fx_path_join(&session->arena, folder, FX_PLAN_PATH);
    session->plan.release = FX_LATEST_RELEASE;
    FX_TRY(path ? fx_plan_load(&session->plan, path, err) : fx_out_of_memory(err));
    FX_TRY(cli_build_plan_pipeline(session, err));
    print_next_steps(folder, &session->planned.pipeline);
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
