apiVersion: v2
name: esker
description: A streaming service whose home is the object store
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
