/* Usage: kernel_digest [DIGEST]
 * Checks this CPU's vector kernels, and prints the digest of their results or holds it to DIGEST.
 */
#include <inttypes.h>
#include <stdio.h>

#include "tests/unit/kernel_check.h"

int main(int argc, char **argv)
{
    const fx_kernels *table = fx_kernels_fastest();
    kernel_verdict verdict = check_kernels(table);
    char digest[17];
    snprintf(digest, sizeof digest, "%016" PRIx64, verdict.digest);

    if (verdict.failed) {
        fprintf(stderr, "%s: %s differs at length %zu\n", table->name, verdict.failed,
                verdict.length);
        return 1;
    }
    bool compared_with_itself = table == &fx_kernels_portable;
    if (compared_with_itself)
        fputs("NOT TESTED: this CPU runs no vector kernels, only portable C\n", stderr);
    /* Portable C still gives a digest, but the emulated CPU is there for its vector kernels. */
    if (argc < 2)
        return puts(digest) < 0;
    if (compared_with_itself)
        return 1;
    bool same = strcmp(digest, argv[1]) == 0;
    printf("%s: as portable C, and %s the other architecture\n", table->name,
           same ? "as" : "NOT as");
    return !same;
}
