# Sourced from the repository's root by checks/run, bench/run and .ci/run.
# Each function installs what is missing, and does nothing otherwise.

# Makes a virtual environment in $1, and passes the other arguments to its `pip install`.
make_venv() {
    local venv=$1
    shift
    if [[ ! -x $venv/bin/pip ]]; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' && python3 -m venv "$venv" || {
            echo "Cannot make $venv. Install Python 3.11 or later with its venv module (Debian: python3-venv)." >&2
            return 1
        }
    fi
    "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# Puts the pinned Python packages on PATH.
use_venv() {
    local venv=${CLOTHO_VENV:-.venv}
    make_venv "$venv" --requirement checks/requirements.txt
    source "$venv/bin/activate"
}

# Hermes and LiteLLM pin other versions of `openai`, so each has an environment of its own.
use_hermes() {
    export CLOTHO_HERMES_VENV=${CLOTHO_HERMES_VENV:-.venv-hermes}
    make_venv "$CLOTHO_HERMES_VENV" 'hermes-agent[mcp]==0.19.0'
}

use_atropos() {
    export CLOTHO_ATROPOS_VENV=${CLOTHO_ATROPOS_VENV:-.venv-atropos}
    make_venv "$CLOTHO_ATROPOS_VENV" atroposlib==0.4.0
}

use_litellm() {
    local venv=${CLOTHO_LITELLM_VENV:-.venv-litellm}
    make_venv "$venv" 'litellm[proxy]==1.108.22'
    source "$venv/bin/activate"
}

# Puts the program $1 on PATH, from the conda-forge package $2, in the folder $3. It goes last, so that
# the other programs in that folder hide nothing.
use_conda() {
    local prefix=$PWD/$3
    PATH=$PATH:$prefix/bin
    command -v "$1" >/dev/null && return
    if ! command -v micromamba >/dev/null; then
        echo "The checks need $1. Put it on PATH, or install micromamba, which fetches it." >&2
        return 1
    fi
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$2"
}

use_llama_cpp() {
    use_conda llama-server 'llama.cpp=9222=cpu*' .venv-llama
}

use_ollama() {
    use_conda ollama 'ollama=0.24.0=cpu*' .venv-ollama
}

use_actionlint() {
    use_conda actionlint actionlint .venv-actionlint
}

use_chromium() {
    command -v "${CLOTHO_CHROMIUM:-chromium}" >/dev/null && return
    if [[ -n ${CLOTHO_CHROMIUM:-} || $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
        echo "The checks need Chromium. Put it on PATH (Debian: chromium), or name it in CLOTHO_CHROMIUM." >&2
        return 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
}

# Builds the binary and the examples, and tells Python where they are. CLOTHO_BUILD names a build to use instead.
build_release() {
    [[ -n ${CLOTHO_BUILD:-} ]] || cargo build --release --locked --workspace --bins --examples
    CLOTHO_BUILD=$(cd "${CLOTHO_BUILD:-${CARGO_TARGET_DIR:-target}/release}" && pwd)
    export CLOTHO_BUILD
}
