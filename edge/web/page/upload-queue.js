import { HttpError } from "./api.js";

const MAX_FILE_MB = 200;

/** Sends files one at a time. More may be added meanwhile, and each failure is kept with its file's name. */
export class UploadQueue {
  /** @type {{label: string, reason: string}[]} */
  failures = [];
  /** @type {File[]} */
  #files = [];
  #sentCount = 0;
  #signal;
  #sendFile;
  #onChange;

  /**
   * @param {AbortSignal} signal Once it aborts, no further file is sent.
   * @param {(file: File) => Promise<void>} sendFile
   * @param {() => void} onChange
   */
  constructor(signal, sendFile, onChange) {
    this.#signal = signal;
    this.#sendFile = sendFile;
    this.#onChange = onChange;
  }

  get isActive() {
    return this.#files.length > 0;
  }

  get progressText() {
    return this.isActive ? `Reading file ${this.#sentCount + 1} of ${this.#files.length}…` : "";
  }

  /** @param {File[]} files */
  async addFiles(files) {
    const wasActive = this.isActive;
    this.#files.push(...files);
    this.failures = this.failures.filter(({ label }) => !files.some(({ name }) => name === label));
    if (wasActive) return this.#onChange();
    for (; this.#sentCount < this.#files.length && !this.#signal.aborted; this.#sentCount++) {
      this.#onChange();
      const file = this.#files[this.#sentCount];
      const reason = await this.#uploadFile(file);
      if (reason) this.failures.push({ label: file.name, reason });
    }
    this.#files = [];
    this.#sentCount = 0;
    this.#onChange();
  }

  /**
   * Return the reason for which `file` failed, or null.
   * @param {File} file
   */
  async #uploadFile(file) {
    if (file.size > MAX_FILE_MB * 1e6) return `over the limit of ${MAX_FILE_MB} MB`;
    try {
      await this.#sendFile(file);
      return null;
    } catch (error) {
      if (!(error instanceof HttpError))
        return "the upload was interrupted; if it is not among the views, add it again";
      const { detail = `error ${error.status}` } = /** @type {{detail?: string}} */ (error.body);
      return detail.replace(`${file.name}: `, "");
    }
  }
}
