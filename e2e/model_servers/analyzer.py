"""Presidio's analyzer with a Hugging Face model for names. Usage: analyzer.py MODEL_FOLDER PORT

The package has no server, which comes only in Presidio's image. This is the `/analyze` of its REST API, between the
package's own request and result types.
"""

import sys
from typing import Any

import tldextract
from flask import Flask, request
from presidio_analyzer import AnalyzerEngine, AnalyzerRequest
from presidio_analyzer.nlp_engine import NerModelConfiguration, TransformersNlpEngine


def load(model: str) -> Any:
    configuration = NerModelConfiguration(
        model_to_presidio_entity_mapping={"PER": "PERSON", "LOC": "LOCATION", "ORG": "ORGANIZATION"},
        labels_to_ignore=["O", "MISC"],
        aggregation_strategy="max",
        alignment_mode="expand",
        stride=16,
    )
    models = [{"lang_code": "en", "model_name": {"spacy": "en_core_web_sm", "transformers": model}}]
    return AnalyzerEngine(nlp_engine=TransformersNlpEngine(models, configuration))


def main(model: str, port: str) -> None:
    # The recognizer of email addresses would otherwise fetch the public suffix list.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    engine = load(model)

    def analyze() -> tuple[Any, int]:
        asked = AnalyzerRequest(request.get_json())
        if not asked.text or not asked.language:
            return {"error": "text and language are required"}, 500
        try:
            results = engine.analyze(
                asked.text, asked.language, entities=asked.entities, score_threshold=asked.score_threshold
            )
        except ValueError as error:
            return {"error": str(error)}, 500
        return [result.to_dict() for result in results], 200

    app = Flask(__name__)
    app.add_url_rule("/analyze", view_func=analyze, methods=["POST"])
    app.run("127.0.0.1", int(port), threaded=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
