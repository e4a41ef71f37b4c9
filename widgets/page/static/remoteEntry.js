// JupyterLab loads a prebuilt extension through a container with `init` and `get`. A bundler would
// write this file. With it written by hand, the modules beside it are served as they are.
(() => {
  const entry = new URL("index.js", document.currentScript.src);
  let scope;

  /** Give one of the packages that JupyterLab shares with its extensions. */
  async function shared(name) {
    const [version] = Object.values(scope[name]);
    const load = await version.get();
    return load();
  }

  globalThis._JUPYTERLAB ??= {};
  globalThis._JUPYTERLAB["kernel-ext"] = {
    init(given) {
      scope = given;
    },
    async get() {
      const { makePlugin } = await import(entry);
      const plugin = await makePlugin(shared);
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
