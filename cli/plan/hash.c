/* `fx plan hash`. */
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/input/plan.h"
#include "cli/session/command.h"
#include "core/base/path.h"
#include "plans/hash.h"

/* What OpenFL puts for `agg_addr: auto`: $FQDN, or else the name that this host's address has. */
static void find_host_name(char name[static NI_MAXHOST])
{
    const char *given = getenv("FQDN");
    struct addrinfo *address;
    char qualified[NI_MAXHOST];
    snprintf(name, NI_MAXHOST, "%s", given ? given : "localhost");
    if (given || gethostname(name, NI_MAXHOST - 1) != 0 ||
        getaddrinfo(name, NULL, NULL, &address) != 0)
        return;
    if (getnameinfo(address->ai_addr, address->ai_addrlen, qualified, sizeof qualified, NULL, 0,
                    NI_NAMEREQD) == 0)
        memcpy(name, qualified, sizeof qualified);
    freeaddrinfo(address);
}

static bool is_auto(const fx_plan *plan, const char *key)
{
    const fx_node *value = fx_plan_setting(plan, "network", key);
    return value && fx_streq(value->text, "auto");
}

static fx_status run(cli_session *session, fx_error *err)
{
    fx_plan *plan = &session->plan;
    fx_label hash;
    FX_TRY(cli_hash_plan(session, &hash, err));
    printf("%s\nfederation id: %s_%.8s\n", hash.text, cli_safe(fx_path_base(plan->source->path)),
           hash.text);
    if (!is_auto(plan, "agg_port"))
        return FX_OK;

    char host[NI_MAXHOST] = "";
    if (is_auto(plan, "agg_addr"))
        find_host_name(host);
    unsigned port;
    FX_TRY(fx_plan_auto_port(plan, host, &port, err));
    printf("auto port: %u", port);
    if (host[0])
        printf(" (with the aggregator on %s)", cli_safe(host));
    putchar('\n');
    return FX_OK;
}

const cli_command cmd_plan_hash = {
    .group = "plan",
    .verb = "hash",
    .usage = "[-p PLAN] [--openfl VERSION]",
    .summary = "print OpenFL's hash of the plan",
    .description = "Prints the SHA-384 of the merged plan, then the federation id, on which all "
                   "sites must agree, and the port that 'auto' becomes.",
    .examples = "fx plan hash --openfl 1.7\n",
    .options = (const cli_option *const[]){&opt_plan, &opt_openfl, NULL},
    .run = run,
};
